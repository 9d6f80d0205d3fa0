"""Find out which container runtimes work on this node, and run their commands.

A program on the PATH may be unusable. Docker's client, for example, often has no daemon.
"""

import json
import shutil
import subprocess
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from surefoot.spec.images import PROGRAMS
from surefoot.spec.limits import MAX_PULL_SECONDS
from surefoot.spec.text import printable, shortened
from surefoot.spec.units import format_seconds
from surefoot.storage.local.account_processes import starting_processes

_PROBE_SECONDS = 20
HOW_TO_CHOOSE = "container_runtime (--container-runtime for an agent)"


class Features(NamedTuple):
    """The ways in which installations of one runtime differ."""

    is_rootless: bool = False
    """Whether root in a container is the node's own user outside it."""
    remaps_users: bool = False
    """Whether a daemon maps all users to unprivileged ones, as Docker's userns-remap does."""
    can_keep_groups: bool = False
    can_limit_memory: bool = True
    can_limit_cpu_time: bool = False
    can_pin_cpus: bool = False


class Program(NamedTuple):
    """A container runtime that works on this node."""

    name: str
    features: Features


class Unusable(Exception):
    """A runtime is installed, but cannot run containers."""

    def __init__(self, cause: str, remedy: str) -> None:
        super().__init__(f"{cause}. To use it, {remedy}")
        self.cause, self.remedy = cause, remedy


def is_apptainer(program: str) -> bool:
    return program in ("apptainer", "singularity")


class Programs:
    """Probes the runtimes that this node may use. The methods block.

    A runtime that failed is probed again when it is next needed, since it may have been repaired.
    """

    def __init__(self, allowed: Sequence[str], environment: Mapping[str, str]) -> None:
        self._allowed = allowed
        self._environment = environment
        self._working: dict[str, Program] = {}
        self._chosen: dict[bool, Program] = {}

    def installed(self) -> list[str]:
        search = self._environment.get("PATH")
        return [name for name in self._allowed if shutil.which(name, path=search)]

    def probed(self, needs_apptainer: bool = False) -> Iterator[Program | Unusable]:
        """Probe the installed runtimes one at a time, in order of preference."""
        for name in self.installed():
            if is_apptainer(name) or not needs_apptainer:
                try:
                    if name not in self._working:
                        self._working[name] = Program(name, self._probe(name))
                    yield self._working[name]
                except Unusable as problem:
                    yield problem

    def choose(self, needs_apptainer: bool) -> Program | str:
        """Return the first runtime that works, or else say why there is none."""
        if program := self._chosen.get(needs_apptainer):
            return program
        problems = []
        for found in self.probed(needs_apptainer):
            if isinstance(found, Program):
                return self._chosen.setdefault(needs_apptainer, found)
            problems.append(str(found))
        if problems:
            return ". ".join(problems)
        wanted = "apptainer or singularity" if needs_apptainer else "podman, Docker or apptainer"
        if tuple(self._allowed) == PROGRAMS:
            return f"it is not on the node's PATH. Install {wanted}"
        allowed = ",".join(self._allowed) or "none"
        return f"the node's {HOW_TO_CHOOSE} is {allowed}, and must name {wanted}, on the PATH"

    def offered(self, assume_they_work: bool) -> tuple[tuple[str, ...], str | None]:
        """Return the runtimes to tell the server about, and why any is missing."""
        names, problem = self.installed(), None
        if names and not assume_they_work:
            chosen = [self.choose(needs_apptainer=False)]
            if any(map(is_apptainer, names)) and isinstance(chosen[0], Program):
                chosen.append(self.choose(needs_apptainer=True))
            names = [each.name for each in chosen if isinstance(each, Program)]
            problem = next((each for each in chosen if isinstance(each, str)), None)
        kinds = ("apptainer" if is_apptainer(name) else name for name in names)
        return tuple(dict.fromkeys(kinds)), problem

    def run(
        self, *argv: str, seconds: float = MAX_PULL_SECONDS
    ) -> subprocess.CompletedProcess[str]:
        try:
            with starting_processes() as setup:
                options: dict[str, Any] = {**setup.options, "cwd": "/"}
                return subprocess.run(
                    argv,
                    env=self._environment,
                    stdin=subprocess.DEVNULL,
                    capture_output=True,
                    text=True,
                    errors="replace",
                    timeout=seconds,
                    **options,
                )
        except subprocess.TimeoutExpired:
            said = f"{argv[0]} timed out after {format_seconds(seconds)}"
        except OSError as error:
            said = f"{argv[0]} cannot be started: {error.strerror}"
        return subprocess.CompletedProcess(argv, 1, "", said)

    def _probe(self, name: str) -> Features:
        if is_apptainer(name):
            return self._probe_apptainer(name)
        done = self.run(name, "info", "--format", "{{json .}}", seconds=_PROBE_SECONDS)
        try:
            info = dict(json.loads(done.stdout))
        except (ValueError, TypeError):
            info = {}
        # Go by the reply and not by the name, because `docker` may be a script that runs podman.
        if "host" in info:
            return _features_of_podman(info["host"])
        # Some versions of Docker's client exit with 0 even if they cannot reach the daemon.
        if info.get("ServerVersion"):
            return _features_of_docker(info)
        said = " ".join(info.get("ServerErrors") or ()) or last_line(done)
        raise Unusable(f"{name} does not work: {said.rstrip('.')}", _remedy(name, said))

    def _probe_apptainer(self, name: str) -> Features:
        done = self.run(name, "exec", "--help", seconds=_PROBE_SECONDS)
        if done.returncode:
            raise Unusable(f"{name} does not work: {last_line(done)}", f"install {name} again")
        if "--no-eval" not in done.stdout:
            raise Unusable(
                f"{name} is too old: without --no-eval, it would run users' values as shell code",
                "install apptainer 1.1 or SingularityCE 3.10, or a later version",
            )
        return Features()


def _features_of_podman(host: Mapping[str, Any]) -> Features:
    return Features(
        is_rootless=bool(host.get("security", {}).get("rootless")),
        can_keep_groups=host.get("ociRuntime", {}).get("name") == "crun"
        and not host.get("serviceIsRemote"),
        can_limit_memory="memory" in (host.get("cgroupControllers", ["memory"]) or ()),
        can_limit_cpu_time="cpu" in (host.get("cgroupControllers") or ()),
        can_pin_cpus="cpuset" in (host.get("cgroupControllers") or ()),
    )


def _features_of_docker(info: Mapping[str, Any]) -> Features:
    options = {each.partition(",")[0] for each in info.get("SecurityOptions") or ()}
    return Features(
        is_rootless="name=rootless" in options,
        remaps_users="name=userns" in options,
        can_limit_memory=bool(info.get("MemoryLimit", True)),
        can_limit_cpu_time=bool(info.get("CpuCfsQuota")),
        can_pin_cpus=bool(info.get("CPUSet")),
    )


def _remedy(name: str, said: str) -> str:
    if name == "podman":
        return "make podman info work for the node's user"
    if "permission denied" in said.lower():
        return "add the node's user to the group docker, or set DOCKER_HOST to a rootless daemon"
    return "start the Docker daemon, or set DOCKER_HOST to its socket"


def last_line(done: subprocess.CompletedProcess[str]) -> str:
    return cause_in(done.stderr) or f"{done.args[0]} exited with code {done.returncode}"


def cause_in(stderr: str) -> str:
    """Return the line in which a runtime says why it failed. Docker adds advice after that line."""
    lines = [line for line in stderr.splitlines() if line.strip() and " --help'" not in line]
    return shortened(printable("".join(lines[-1:])), 400)
