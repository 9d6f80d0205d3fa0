"""An engine that runs agents inside Slurm jobs.

Values from the pool file are passed as arguments of `sbatch`, and never as lines of the script. The
token goes in the job's environment. A job's name is its node's id, so a job is still found if its
submission timed out.
"""

import os
import re
from collections.abc import Sequence
from contextlib import suppress
from math import ceil, inf

import msgspec

from surefoot.engines import subprocesses
from surefoot.engines.protocol import Engine, EngineError, Launch, Pool, seconds_in
from surefoot.protocol.pools import Allocation
from surefoot.spec.pools import parse_line, parse_shared
from surefoot.spec.text import quoted
from surefoot.spec.units import format_seconds

_QUEUED = {"PENDING", "CONFIGURING", "REQUEUED", "REQUEUE_FED", "REQUEUE_HOLD", "RESV_DEL_HOLD"}
_ENDED = {
    *("BOOT_FAIL", "CANCELLED", "COMPLETED", "DEADLINE", "FAILED", "NODE_FAIL"),
    *("OUT_OF_MEMORY", "PREEMPTED", "REVOKED", "TIMEOUT"),
}
_NEVER_STARTS = {"PartitionTimeLimit", "PartitionNodeLimit", "PartitionConfig", "BadConstraints"}
# Users may not set these options. With them, a job might not be a single agent that this engine can
# find and whose output it can read.
_RESERVED_OPTIONS = (
    *("array", "chdir", "clusters", "cpus-per-task", "error", "export", "export-file", "gres"),
    *("job-name", "mem", "nodes", "ntasks", "output", "requeue", "test-only", "time", "wait"),
    *("wrap", "help", "usage", "version"),
)
# Slurm's commands also take options from environment variables. Of Slurm's variables, only those
# that cannot hide a job or change its shape are passed on.
_KEPT_VARIABLES = re.compile(
    r"SLURM_(CONF|CONF_SERVER|JWT)$|SBATCH_(ACCOUNT|PARTITION|QOS|RESERVATION)$"
    r"|(?!SLURM_|SBATCH_|SQUEUE_|SCANCEL_)"
)


class _SlurmOptions(msgspec.Struct):
    partition: str | None = None
    account: str | None = None
    qos: str | None = None
    constraint: str | None = None
    reservation: str | None = None
    gpu_type: str | None = None
    options: list[str] = []
    logs: str | None = None
    timeout: str = "1m"


class Slurm(Engine):
    """Run each node as a Slurm job, through `sbatch`, `squeue` and `scancel`."""

    def __init__(self, pool: Pool) -> None:
        super().__init__(pool)
        self._options = options = pool.options_as(_SlurmOptions)
        self._placed: set[str] = set()
        self._flags = _flags(pool, options)
        self._logs = parse_shared(options.logs) if options.logs else pool.folder
        self._seconds = seconds_in("timeout", options.timeout)
        self._stopped: set[str] = set()
        """The jobs that have ended and been cleaned up, which squeue still shows for some
        minutes.
        """
        if "\\" in self._logs:
            raise EngineError(
                f"Slurm cannot write logs to {quoted(self._logs)}, because the path contains a "
                "backslash. Set the logs option to another directory"
            )

    def _run(self, *argv: str, script: str = "", **variables: str) -> str:
        kept = {name: value for name, value in os.environ.items() if _KEPT_VARIABLES.match(name)}
        return subprocesses.run(argv[0], argv, kept | variables, self._seconds, script)

    def _log(self, node: str) -> str:
        return os.path.join(self._logs, f"{node}.log")

    def check(self) -> None:
        self._run("sbatch", "--test-only", *self._flags, script="#!/bin/sh\n")
        self._check_lifetime()
        if self._options.logs:
            self._make_logs_folder()
        self.list()

    def _check_lifetime(self) -> None:
        """Refuse a lifetime that is longer than the partition allows. sbatch would accept such a
        job and leave it pending for ever, unless a QOS allows it.
        """
        options, lifetime = self._options, self.pool.lifetime_seconds
        if not lifetime or options.qos or os.environ.keys() & {"SBATCH_QOS", "SBATCH_PARTITION"}:
            return
        named = (options.partition or "").split(",")
        rows = (
            line.split("|")
            for line in self._run("sinfo", "--all", "--noheader", "--format=%P|%l").split()
        )
        limits = {
            name.rstrip("*"): _seconds(limit) or inf
            for name, limit in rows
            if (name.rstrip("*") in named if options.partition else name.endswith("*"))
        }
        if limits and lifetime > (most := max(limits.values())):
            longest = max(limits, key=limits.__getitem__)
            raise EngineError(
                f"the pool's lifetime is {format_seconds(lifetime)}, but the partition {longest} "
                f"allows at most {format_seconds(most)}"
            )

    def _make_logs_folder(self) -> None:
        try:
            os.makedirs(self._logs, 0o700, exist_ok=True)
        except OSError as error:
            raise EngineError(
                f"logs: cannot create the directory {self._logs}: {error.strerror}"
            ) from None

    def launch(self, launch: Launch) -> str:
        self._make_logs_folder()
        output = self._log(launch.node).replace("%", "%%")
        own = ("--parsable", f"--job-name={launch.node}", f"--output={output}")
        argv = ("sbatch", *self._flags, *self._exclusion(launch.avoid_hosts), *own)
        printed = self._run(*argv, script=self.script(launch), SUREFOOT_TOKEN=launch.token)
        return f"as Slurm job {printed.strip().partition(';')[0]}"

    def _exclusion(self, hosts: Sequence[str]) -> Sequence[str]:
        """Return an --exclude flag that avoids `hosts`, if Slurm would accept it.

        A later --exclude replaces an earlier one, so the pool's own exclusions are repeated. Slurm
        refuses a job if no host is left, so the flag is tested first.
        """
        given = [flag.partition("=")[2] for flag in self._flags if flag.startswith("--exclude=")]
        flag = f"--exclude={','.join((*given[-1:], *hosts))}"
        if hosts:
            with suppress(EngineError):
                self._run("sbatch", "--test-only", *self._flags, flag, script="#!/bin/sh\n")
                return [flag]
        return []

    def list(self) -> Sequence[Allocation]:
        everything = ("--me", "--all", "--states=all", "--noheader")
        printed = self._run("squeue", *everything, "--format=%i|%T|%L|%N|%j|%r")
        rows = (line.split("|", 5) for line in printed.splitlines())
        found = [_allocation(*row) for row in rows if len(row) == 6 and self.pool.owns(row[4])]
        self._placed = {each.node for each in found if each.host}
        self._stopped &= {each.handle for each in found if each.state == "ended"}
        return [each for each in found if each.handle not in self._stopped]

    def stop(self, allocations: Sequence[Allocation]) -> None:
        if allocations:
            self._run("scancel", "--quiet", *(each.handle for each in allocations))
        for each in allocations:
            if each.state == "ended":
                self._stopped.add(each.handle)
                with suppress(FileNotFoundError):
                    os.unlink(self._log(each.node))

    def account(self, node: str) -> str:
        printed = subprocesses.log_tail_of(self._log(node))
        if printed is None and node in self._placed:
            return f"the Slurm job wrote no output. Its host may be unable to write to {self._logs}"
        return printed or ""


def _flags(pool: Pool, options: _SlurmOptions) -> list[str]:
    for flag in options.options:
        name = parse_line(flag).partition("=")[0].removeprefix("--")
        if not flag.startswith("--") or not re.fullmatch(r"[a-z][a-z-]*", name):
            raise EngineError(f"{quoted(flag)} must be one long option, like --tmp=10G")
        if clash := next((each for each in _RESERVED_OPTIONS if each.startswith(name)), None):
            raise EngineError(
                f"{quoted(flag)} is not allowed in options, because Surefoot controls --{clash} "
                "for a pool's jobs"
            )
    gpus = ":".join(filter(None, ("gpu", options.gpu_type, str(pool.gpus))))
    values = {
        "partition": options.partition,
        "account": options.account,
        "qos": options.qos,
        "constraint": options.constraint,
        "reservation": options.reservation,
        "nodes": 1,
        "ntasks": 1,
        "cpus-per-task": ceil(pool.cpus),
        "mem": pool.memory_bytes and f"{ceil(pool.memory_bytes / (1 << 20))}M",
        "gres": pool.gpus and gpus,
        "time": pool.lifetime_seconds and ceil(pool.lifetime_seconds / 60),
        "export": "ALL",
        "chdir": "/",
    }
    stated = (parse_line(f"--{name}={value}") for name, value in values.items() if value)
    return [*options.options, *stated, "--no-requeue"]


def _allocation(job: str, state: str, left: str, host: str, node: str, reason: str) -> Allocation:
    detail = f"Slurm job {job} is {state}" + (
        f", for the reason {reason}" if reason != "None" else ""
    )
    if state in _QUEUED and reason in _NEVER_STARTS:
        return Allocation(node, "ended", f"Slurm job {job} can never start: {reason}", job)
    if state in _ENDED:
        return Allocation(node, "ended", detail, job, host or None)
    if state in _QUEUED:
        return Allocation(node, "queued", detail, job)
    return Allocation(node, "running", detail, job, host or None, _seconds(left))


def _seconds(left: str) -> float | None:
    """Parse a time from squeue, or return None if there is no limit.

    The format is [[days-]hours:]minutes:seconds, or INVALID once the limit has passed.
    """
    match = re.fullmatch(r"(?:(?:(\d+)-)?(\d+):)?(\d+):(\d+)", left)
    if match is None:
        return 0.0 if left == "INVALID" else None
    parts = zip(match.groups(), (86400, 3600, 60, 1), strict=True)
    return float(sum(int(number or 0) * unit for number, unit in parts))
