"""Turn a pool's size and its `slurm` section into the flags of `sbatch`."""

import re
from math import ceil

import msgspec

from surefoot.engines.protocol import EngineError, Pool
from surefoot.spec.pools import parse_line
from surefoot.spec.text import counted, quoted
from surefoot.spec.units import format_bytes

# Users may not set these options. With them, a job might not be a single agent that the engine can
# find and whose output it can read.
_RESERVED_OPTIONS = (
    *("array", "chdir", "cpus-per-task", "error", "export", "export-file", "job-name", "mem"),
    *("nodes", "ntasks", "output", "requeue", "test-only", "time", "wait", "wrap", "help"),
    *("usage", "version"),
)
_KEY_FOR_OPTION = {"cpus-per-task": "node.cpus", "mem": "node.memory", "time": "node.lifetime"}
_GPU_OPTIONS = ("gpus", "gpus-per-node", "gpus-per-task")
_MEMORY_SHIFTS = {"K": 10, "": 20, "M": 20, "G": 30, "T": 40}


class SlurmOptions(msgspec.Struct):
    """The Slurm engine's options in a pool file."""

    partition: str | None = None
    account: str | None = None
    qos: str | None = None
    constraint: str | None = None
    reservation: str | None = None
    gpu_type: str | None = None
    options: list[str] = []
    logs: str | None = None
    timeout: str = "1m"


def flags_for(pool: Pool, options: SlurmOptions) -> list[str]:
    for flag in options.options:
        _check_option(flag)
    values = {
        "partition": options.partition,
        "account": options.account,
        "qos": options.qos,
        "constraint": options.constraint,
        "reservation": options.reservation,
        "nodes": 1,
        "ntasks": 1,
        "cpus-per-task": ceil(pool.cpus),
        "mem": _memory(pool, options.options),
        "gres": _generic_resources(pool, options),
        "time": pool.lifetime_seconds and ceil(pool.lifetime_seconds / 60),
        "export": "ALL",
        "chdir": "/",
    }
    stated = (parse_line(f"--{name}={value}") for name, value in values.items() if value)
    given = (flag for flag in options.options if not flag.startswith("--gres="))
    return [*given, *stated, "--no-requeue"]


def value_of(flags: list[str], *names: str) -> str | None:
    """Return the value that `sbatch` uses for an option with these spellings: the last one."""
    return next(reversed(_values_of(flags, *names)), None)


def clusters_in(flags: list[str]) -> list[str]:
    named = (value_of(flags, "clusters", "cluster") or "").split(",")
    if "all" in named:
        raise EngineError("options: name the clusters in --clusters, because all may change")
    return [*dict.fromkeys(filter(None, named))]


def _values_of(flags: list[str], *names: str) -> list[str]:
    pairs = (flag.removeprefix("--").partition("=") for flag in flags)
    return [value for name, _, value in pairs if name in names]


def _check_option(flag: str) -> None:
    name, has_value, _ = parse_line(flag).removeprefix("--").partition("=")
    if not flag.startswith("--") or not re.fullmatch(r"[a-z][a-z-]*", name):
        raise EngineError(f"{quoted(flag)} must be one long option, like --tmp=10G")
    if name in ("gres", "cluster", "clusters") and not has_value:
        raise EngineError(f"{quoted(flag)} needs a value, like {flag}=NAME")
    if clash := next((each for each in _RESERVED_OPTIONS if each.startswith(name)), None):
        instead = f". Set {_KEY_FOR_OPTION[clash]} instead" if clash in _KEY_FOR_OPTION else ""
        raise EngineError(
            f"{quoted(flag)} is not allowed in options, because Surefoot controls --{clash} "
            f"for a pool's jobs{instead}"
        )


def _memory(pool: Pool, given: list[str]) -> str | None:
    """Return the value for --mem, or None if the options ask for memory in another way."""
    if not pool.memory_bytes:
        return None
    for name, count in (("mem-per-cpu", ceil(pool.cpus)), ("mem-per-gpu", pool.gpus)):
        if (each := value_of(given, name)) is None:
            continue
        # If the value is malformed, sbatch says so.
        if size := re.fullmatch(r"(\d+)([KMGT]?)B?", each.upper()):
            total = count * int(size[1]) << _MEMORY_SHIFTS[size[2]]
            if total < pool.memory_bytes:
                raise EngineError(
                    f"node.memory is {format_bytes(pool.memory_bytes)}, but --{name}={each} asks "
                    f"Slurm for only {format_bytes(total)}"
                )
        return None
    return f"{ceil(pool.memory_bytes / (1 << 20))}M"


def _generic_resources(pool: Pool, options: SlurmOptions) -> str:
    """Return one value for --gres, because a later --gres would replace an earlier one."""
    given = [each for value in _values_of(options.options, "gres") for each in value.split(",")]
    gpus = [each for each in given if re.match(r"(gres[:/])?gpu(:|$)", each)]
    gpus += filter(None, (value_of(options.options, *_GPU_OPTIONS) or "").split(","))
    if not gpus and pool.gpus:
        given.append(":".join(filter(None, ("gpu", options.gpu_type, str(pool.gpus)))))
    elif (asked := sum(map(_count_in, gpus))) < pool.gpus:
        raise EngineError(
            f"node.gpus is {pool.gpus}, but the options ask Slurm for {counted(asked, 'GPU')}"
        )
    return ",".join(given)


def _count_in(request: str) -> int:
    last = request.rpartition(":")[2]
    return int(last) if last.isdecimal() else 1
