"""Let one thread of a root agent use files with a user's rights, so that the kernel checks them.

Linux keeps credentials for each thread. The C library hides that, so the system calls are made
directly. Only the effective ids change: the thread loses every capability, but the user cannot
signal or trace it. The kernel holds all the state, so a thread that such a thread starts has the
same rights. The thread also loses /proc: see `hidden_proc`.

Code that acts as an account must import nothing new, because the account may be unable to read this
Python.
"""

import errno
import os
import pwd
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from functools import cache

from surefoot.storage.local.hidden_proc import with_proc, without_proc
from surefoot.storage.local.unix_accounts import UnixAccount

# The numbers of setresuid, setresgid and setgroups.
_SYSTEM_CALLS = {
    "x86_64": (117, 119, 116),
    "aarch64": (147, 149, 159),
    "riscv64": (147, 149, 159),
    "ppc64le": (164, 169, 81),
    "s390x": (208, 210, 206),
}
_UNCHANGED = -1
_PR_GET_SECUREBITS, _SECBIT_NO_SETUID_FIXUP = 27, 4
_STARTS_A_PROCESS = {"subprocess.Popen", "os.posix_spawn", "os.fork", "os.system"}


class AgentPath(bytes):
    """The path of one of the agent's own files, which a thread may read while acting as an account.

    Only `open_to_read` and `status_of` honour it. A path that is derived from it is plain `bytes`
    again, and so has only the account's rights.
    """


def is_acting() -> bool:
    """Return whether this thread is acting as an account."""
    return os.geteuid() != 0 and os.getuid() == 0


def cause_for_account(error: OSError) -> str:
    """Describe an error. If access was refused, name the account that this thread has.

    On a shared node, that account may not be the one of the user who reads the message.
    """
    cause = error.strerror or str(error)
    if isinstance(error, PermissionError):
        with suppress(KeyError):
            return f"{cause} for the account {pwd.getpwuid(os.geteuid()).pw_name}"
    return cause


@contextmanager
def acting_as(account: UnixAccount) -> Iterator[None]:
    """Give this thread the account's rights and no others. Never `await` inside the block."""
    if account.uid == 0:
        raise PermissionError(errno.EPERM, f"the account {account.name} is root")
    with _with_roots_ids(), without_proc(), _with_ids(account.uid, account.gid, account.groups):
        yield


def as_agent() -> AbstractContextManager[None]:
    """Take the agent's rights back. Use only paths that no job can change inside the block."""
    return _back_as_agent() if is_acting() else nullcontext()


@contextmanager
def _back_as_agent() -> Iterator[None]:
    with _with_roots_ids(), with_proc():
        yield


def _with_roots_ids() -> AbstractContextManager[None]:
    return _with_ids(0, os.getgid(), ()) if is_acting() else nullcontext()


@contextmanager
def _with_ids(uid: int, gid: int, groups: Sequence[int]) -> Iterator[None]:
    switch, before = _switcher(), (os.geteuid(), os.getegid(), os.getgroups())
    try:
        switch(uid, gid, groups)
        yield
    finally:
        switch(*before)


def make_own_directory(path: bytes, exist_ok: bool = False) -> None:
    """Create a directory in one of the agent's, for the account that this thread acts as."""
    owner = os.geteuid(), os.getegid()
    with as_agent(), suppress(FileExistsError) if exist_ok else nullcontext():
        os.mkdir(path, 0o700)
        os.chown(path, *owner)


def open_to_read(path: bytes) -> int:
    """Open a path for reading, without waiting if it is a named pipe."""
    # Before Linux 5.18, a reflink needs both files to be open in the same mount namespace.
    with _with_roots_ids() if isinstance(path, AgentPath) else nullcontext():
        return os.open(path, os.O_RDONLY | os.O_NONBLOCK)


def status_of(path: bytes) -> os.stat_result:
    if not isinstance(path, AgentPath):
        return os.stat(path)
    with _with_roots_ids():
        return os.stat(path)


def may_access(path: bytes, mode: int) -> bool:
    """Like `os.access`, which would answer for root in a thread that acts as an account."""
    if not is_acting():
        return os.access(path, mode)
    if not os.access(path, mode, effective_ids=True):
        return False
    # Before Linux 5.8 that call answers for root too, so look at the mode of the account's files.
    status = os.stat(path)
    return status.st_uid != os.geteuid() or status.st_mode >> 6 & mode == mode


@cache
def _switcher() -> Callable[[int, int, Sequence[int]], None]:
    import ctypes

    # PyDLL keeps the GIL, which would take longer to pass around than these calls take.
    libc = ctypes.PyDLL(None, use_errno=True)
    if (machine := os.uname().machine) not in _SYSTEM_CALLS or sys.maxsize < 1 << 32:
        raise OSError(errno.ENOSYS, f"the agent cannot act as an account on {machine}")
    if libc.prctl(_PR_GET_SECUREBITS, 0, 0, 0, 0) & _SECBIT_NO_SETUID_FIXUP:
        raise OSError(errno.EPERM, "the agent cannot drop its rights under no-setuid-fixup")
    set_user, set_group, set_groups = _SYSTEM_CALLS[machine]
    sys.addaudithook(_refuse_processes)

    def call(*arguments: object) -> None:
        if libc.syscall(*(ctypes.c_long(a) if isinstance(a, int) else a for a in arguments)):
            cause = os.strerror(code := ctypes.get_errno())
            raise OSError(code, f"the agent cannot change its rights: {cause}")

    def switch(uid: int, gid: int, groups: Sequence[int]) -> None:
        call(set_user, _UNCHANGED, 0, _UNCHANGED)
        call(set_groups, len(groups), (ctypes.c_uint32 * len(groups))(*groups))
        call(set_group, _UNCHANGED, gid, _UNCHANGED)
        call(set_user, _UNCHANGED, uid, _UNCHANGED)

    return switch


def _refuse_processes(event: str, _arguments: object) -> None:
    # The process would inherit root as its real user, and could become root again.
    if event in _STARTS_A_PROCESS and is_acting():
        raise PermissionError(errno.EPERM, "a process may not start while acting as an account")
