"""Start a job's first process as a shell would, with its PATH, directory, umask and signals."""

import errno
import os
import signal

from surefoot.node.keeper.cgroups import MemoryGroup
from surefoot.node.keeper.cpus import CpuGrant
from surefoot.node.keeper.protocol import KeeperOrder, KeeperPlan
from surefoot.storage.local.mounts import Mount, enter_namespace

# Children inherit ignored signals. Python ignores some signals, and nohup and background shells
# ignore others.
_SIGNALS_TO_RESET = [n for n in signal.valid_signals() if signal.getsignal(n) == signal.SIG_IGN]
_SHORTAGES = (errno.EAGAIN, errno.ENOMEM, errno.EMFILE, errno.ENFILE)
_DEFAULT_PATH = b"/usr/local/bin:/usr/bin:/bin"
Descriptors = list[tuple[int, int]]
"""The keeper's descriptors that a job gets, each with the number that it has in the job."""


class CannotStart(Exception):
    """A job cannot start because of a problem with the job, and not a shortage on the machine."""

    def __init__(self, reason: str, evidence: str) -> None:
        self.reason = reason
        self.evidence = evidence


class Spawner:
    """Starts the jobs of one step."""

    def __init__(self, plan: KeeperPlan) -> None:
        self.plan = plan
        self.was_brief = False
        """Whether the step's previous job ended quickly and printed little."""
        self._last_found: tuple[tuple[bytes, bytes], bytes | None] = ((b"", b""), None)

    def spawn(
        self,
        order: KeeperOrder,
        descriptors: Descriptors,
        group: MemoryGroup | None,
        cpus: CpuGrant | None,
    ) -> int:
        """Start a job's first process, and return its pid.

        Raise `CannotStart` for a problem with the job, and OSError if the machine is short of
        resources.
        """
        plan = self.plan
        directory = order.directory or plan.directory
        if plan.fallback and not order.directory and not os.path.isdir(directory):
            directory = order.variables[b"PWD"] = plan.fallback
            os.makedirs(directory, exist_ok=True)
        try:
            os.chdir(directory)  # posix_spawn cannot set the working directory.
        except OSError as error:
            evidence = f"cannot change to the directory {_shown(directory)}: {error.strerror}"
            raise CannotStart("start_failed", evidence) from None
        os.umask(plan.umask)
        environment = plan.environment | order.variables
        environment.update(order.secrets or ())
        search = environment.get(b"PATH", _DEFAULT_PATH)
        program, argv = self._resolve(order, search)
        if cpus and order.wrapper:
            argv = [*argv[:2], *cpus.flags_for(order.wrapper), *argv[2:]]
        setting = environment, descriptors, group, cpus, order.mounts
        try:
            try:
                return _launch(program, argv, *setting)
            except OSError as error:
                if error.errno != errno.ENOEXEC or _is_binary(program):
                    raise
                argv = [b"sh", program, *argv[1:]]  # A script with no #! line.
                return _launch(b"/bin/sh", argv, *setting)
        except OSError as error:
            if error.errno in _SHORTAGES:
                raise
            self._last_found = ((b"", b""), None)
            cause = error.strerror
            if error.errno == errno.ENOENT and os.path.exists(program):
                cause = (
                    "the script's interpreter was not found. Check the #! line, and that the "
                    "file does not have Windows (CRLF) line endings"
                )
            reason = "command_not_found" if error.errno == errno.ENOENT else "start_failed"
            raise CannotStart(reason, f"cannot run {_shown(program)}: {cause}") from None

    def _resolve(self, order: KeeperOrder, search: bytes) -> tuple[bytes, list[bytes]]:
        if order.is_script:
            if bash := self._find(b"bash", search) or self._find(b"bash", _DEFAULT_PATH):
                return bash, [b"bash", b"-e", b"-o", b"pipefail", b"-c", b"--", *order.argv]
            return b"/bin/sh", [b"sh", b"-e", b"-c", b"--", *order.argv]
        name = order.argv[0]
        if program := name if b"/" in name else self._find(name, search):
            return program, order.argv
        advice = "; for a shell command, use --shell" if b" " in name else ""
        raise CannotStart("command_not_found", f"{_shown(name)} is not on the PATH{advice}")

    def _find(self, name: bytes, search: bytes) -> bytes | None:
        if self._last_found[0] == (name, search):
            return self._last_found[1]
        for folder in search.split(b":"):
            path = os.path.join(folder or b".", name)
            if os.access(path, os.X_OK) and os.path.isfile(path):
                # Do not cache a relative path, because the next job may run in another directory.
                if path.startswith(b"/"):
                    self._last_found = ((name, search), path)
                return path
        return None


def _launch(
    program: bytes,
    argv: list[bytes],
    environment: dict[bytes, bytes],
    descriptors: Descriptors,
    group: MemoryGroup | None,
    cpus: CpuGrant | None,
    mounts: list[Mount] | None,
) -> int:
    if group is None and cpus is None and not mounts:
        return os.posix_spawn(
            program,
            argv,
            environment,
            file_actions=[(os.POSIX_SPAWN_DUP2, *each) for each in descriptors],
            setpgroup=0,
            setsigdef=_SIGNALS_TO_RESET,
        )
    # The child must enter its cgroup and mount its inputs first, which posix_spawn cannot do.
    failure_reader, failure_writer = os.pipe()
    with open(failure_reader, "rb", buffering=0) as failure:
        try:
            if (pid := os.fork()) == 0:
                try:
                    signal.set_wakeup_fd(-1)
                    for number in _SIGNALS_TO_RESET:
                        signal.signal(number, signal.SIG_DFL)
                    os.setpgid(0, 0)
                    if group:
                        group.join()
                    if cpus:
                        cpus.enter()
                    if mounts:
                        _mount_or_exit(mounts, failure_writer)
                    for own, target in descriptors:
                        if target == failure_writer:
                            failure_writer = os.dup(failure_writer)
                        os.dup2(own, target)
                    os.execve(program, argv, environment)
                except OSError as error:
                    os.write(failure_writer, bytes([error.errno or errno.EINVAL]))
                finally:
                    os._exit(127)
        finally:
            os.close(failure_writer)
        said = failure.read()
    if not said or (said[0] == errno.ENOMEM and group and group.oom_kills()):
        return pid
    os.waitpid(pid, 0)
    code, unmounted = said[0], said[1:]
    if unmounted and code == errno.ENOENT:
        raise CannotStart("input_changed", f"the input {_shown(unmounted)} no longer exists")
    if unmounted and code not in _SHORTAGES:
        evidence = (
            f"cannot mount the input {_shown(unmounted)}: {os.strerror(code)}; "
            "to avoid the mount, set stage: copy or stage: link on the input"
        )
        raise CannotStart("start_failed", evidence)
    raise OSError(code, os.strerror(code))


def _mount_or_exit(mounts: list[Mount], failure_writer: int) -> None:
    """Mount the inputs in the forked child.

    On failure, write the errno and then the input's path to `failure_writer`, and exit.
    """
    try:
        enter_namespace(mounts)
    except OSError as error:
        path = error.filename if isinstance(error.filename, bytes) else mounts[0][0]
        os.write(failure_writer, bytes([error.errno or errno.EINVAL]) + path)
        os._exit(127)


def _is_binary(program: bytes) -> bool:
    with open(program, "rb") as file:
        return b"\0" in file.readline(256)


def _shown(path: bytes) -> str:
    return f'"{path[:300].decode(errors="backslashreplace")}"'
