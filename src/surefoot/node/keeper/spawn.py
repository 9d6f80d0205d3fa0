"""Start a job's first process as a shell would, with its PATH, directory, umask and signals."""

import errno
import marshal
import os
import select
import signal
from collections.abc import Callable
from functools import partial
from typing import NamedTuple, NoReturn

from surefoot.node.keeper.cgroups import MemoryGroup
from surefoot.node.keeper.cpus import CpuGrant
from surefoot.node.keeper.job_accounts import (
    become,
    drop_keepers_files,
    give_directory,
    login_variables,
)
from surefoot.node.keeper.job_files import rights_of
from surefoot.node.keeper.protocol import KeeperOrder, KeeperPlan
from surefoot.storage.local.mounts import Mount, enter_namespace, enter_namespace_for
from surefoot.storage.local.unix_accounts import UnixAccount

# Children inherit ignored signals. Python ignores some signals, and nohup and background shells
# ignore others.
_SIGNALS_TO_RESET = [n for n in signal.valid_signals() if signal.getsignal(n) == signal.SIG_IGN]
SHORTAGES = (errno.EAGAIN, errno.ENOMEM, errno.EMFILE, errno.ENFILE)
_DEFAULT_PATH = b"/usr/local/bin:/usr/bin:/bin"
Descriptors = list[tuple[int, int]]
"""The keeper's descriptors that a job gets, each with the number that it has in the job."""
_Launch = Callable[[bytes, list[bytes], dict[bytes, bytes]], int]
_STOP_CHECK_MILLISECONDS = 50


class Confinement(NamedTuple):
    """What a job's first process is given, or is placed in, before it runs its program."""

    descriptors: Descriptors
    group: MemoryGroup | None
    cpus: CpuGrant | None
    mounts: list[Mount] | None
    account: UnixAccount | None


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

    def spawn(self, order: KeeperOrder, confinement: Confinement) -> int:
        """Start a job's first process, and return its pid.

        Raise `CannotStart` for a problem with the job, and OSError if the machine is short of
        resources.
        """
        account = confinement.account
        directory = self._directory(order, account)
        if not account:
            return self._start(order, directory, confinement.cpus, partial(_launch, confinement))
        if order.returns:
            _give_directory(os.path.dirname(order.returns[0]), account)
        order = order._replace(variables=login_variables(account) | order.variables)
        # The child gives up root before it changes directory or searches the PATH.
        return _fork(
            confinement, partial(self._start, order, directory, confinement.cpus, os.execve)
        )

    def _directory(self, order: KeeperOrder, account: UnixAccount | None) -> bytes:
        """Choose the job's working directory, and create it if it is a scratch directory."""
        plan = self.plan
        if order.directory or not plan.fallback:
            return order.directory or plan.directory
        with rights_of(account):
            if os.path.isdir(plan.directory):
                return plan.directory
        order.variables[b"PWD"] = plan.fallback
        if account:
            _give_directory(plan.fallback, account)
        else:
            os.makedirs(plan.fallback, exist_ok=True)
        return plan.fallback

    def _start(
        self, order: KeeperOrder, directory: bytes, cpus: CpuGrant | None, launch: _Launch
    ) -> int:
        plan = self.plan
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
        try:
            try:
                return launch(program, argv, environment)
            except OSError as error:
                if error.errno != errno.ENOEXEC or _is_binary(program):
                    raise
                argv = [b"sh", program, *argv[1:]]  # A script with no #! line.
                return launch(b"/bin/sh", argv, environment)
        except OSError as error:
            if error.errno in SHORTAGES:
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
    confinement: Confinement, program: bytes, argv: list[bytes], environment: dict[bytes, bytes]
) -> int:
    if confinement.group or confinement.cpus or confinement.mounts:
        # The child must enter its cgroup and mount its inputs first, which posix_spawn cannot do.
        return _fork(confinement, partial(os.execve, program, argv, environment))
    return os.posix_spawn(
        program,
        argv,
        environment,
        file_actions=[(os.POSIX_SPAWN_DUP2, *each) for each in confinement.descriptors],
        setpgroup=0,
        setsigdef=_SIGNALS_TO_RESET,
    )


def _fork(confinement: Confinement, execute: Callable[[], object]) -> int:
    """Call `execute` in a confined child, and raise here whatever the child raises."""
    failure_reader, failure_writer = os.pipe()
    with open(failure_reader, "rb", buffering=0) as failure:
        try:
            if (pid := os.fork()) == 0:
                _run_child(confinement, execute, failure_writer)
        finally:
            os.close(failure_writer)
        if confinement.account:
            _wait_unless_stopped(failure_reader, pid)
        said = failure.read()
    if not said:
        return pid
    problem = marshal.loads(said)
    if problem == errno.ENOMEM and confinement.group and confinement.group.oom_kills():
        return pid
    os.waitpid(pid, 0)
    if isinstance(problem, int):
        raise OSError(problem, os.strerror(problem))
    raise CannotStart(*problem)


def _run_child(
    confinement: Confinement, execute: Callable[[], object], failure_writer: int
) -> NoReturn:
    """On failure, write an errno, or else the arguments of a `CannotStart`, and exit."""
    try:
        signal.set_wakeup_fd(-1)
        for number in _SIGNALS_TO_RESET:
            signal.signal(number, signal.SIG_DFL)
        os.setpgid(0, 0)
        if confinement.group:
            confinement.group.join()
        if confinement.cpus:
            confinement.cpus.enter()
        for own, target in confinement.descriptors:
            if target == failure_writer:
                failure_writer = os.dup(failure_writer)
            os.dup2(own, target)
        if confinement.account:
            drop_keepers_files({failure_writer, *(target for _, target in confinement.descriptors)})
        if confinement.mounts:
            _mount(confinement.mounts, confinement.account)
        if confinement.account:
            _become(confinement.account)
        execute()
    except CannotStart as error:
        os.write(failure_writer, marshal.dumps((error.reason, error.evidence)))
    except ValueError as error:
        os.write(failure_writer, marshal.dumps(("start_failed", str(error))))
    except OSError as error:
        os.write(failure_writer, marshal.dumps(error.errno or errno.EINVAL))
    finally:
        os._exit(127)


def _wait_unless_stopped(failure_reader: int, pid: int) -> None:
    """Wait until the child starts its program or fails. Kill the child if it is stopped first.

    Any process of the account can stop the child, and the keeper would then wait for ever.
    """
    poll = select.poll()
    poll.register(failure_reader, select.POLLIN)
    while not poll.poll(_STOP_CHECK_MILLISECONDS):
        if os.waitid(os.P_PID, pid, os.WSTOPPED | os.WEXITED | os.WNOHANG | os.WNOWAIT):
            os.kill(pid, signal.SIGKILL)


def _mount(mounts: list[Mount], account: UnixAccount | None) -> None:
    try:
        if account:
            enter_namespace_for(account.uid, account.gid, account.groups, mounts)
        else:
            enter_namespace(mounts)
    except OSError as error:
        path = _shown(error.filename if isinstance(error.filename, bytes) else mounts[0][0])
        if error.errno == errno.ENOENT:
            raise CannotStart("input_changed", f"the input {path} no longer exists") from None
        if error.errno in SHORTAGES:
            raise
        evidence = (
            f"cannot mount the input {path}: {error.strerror}; "
            "to avoid the mount, set stage: copy or stage: link on the input"
        )
        raise CannotStart("start_failed", evidence) from None


def _become(account: UnixAccount) -> None:
    try:
        become(account)
    except OSError as error:
        evidence = f'cannot change to the Unix account "{account.name}": {error.strerror}'
        raise CannotStart("start_failed", evidence) from None


def _give_directory(path: bytes, account: UnixAccount) -> None:
    try:
        give_directory(path, account)
    except OSError as error:
        evidence = f"cannot make the directory {_shown(path)}: {error.strerror}"
        raise CannotStart("start_failed", evidence) from None


def _is_binary(program: bytes) -> bool:
    with open(program, "rb") as file:
        return b"\0" in file.readline(256)


def _shown(path: bytes) -> str:
    return f'"{path[:300].decode(errors="backslashreplace")}"'
