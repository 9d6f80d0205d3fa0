"""Move one thread between its process's mount namespace and a copy in which /proc is closed.

Whatever its ids are, a thread may follow the links in its own process's part of /proc, such as
`fd/N`, `cwd` and `map_files`. They lead past closed directories, to whatever the agent is using for
any other account. No check of a path can rule that out, so a thread that acts as an account has no
/proc at all.

The keeper uses this module, so it imports only the standard library. The caller must be root.
"""

import errno
import os
import re
import select
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from functools import cache

_CLONE_FS, _CLONE_NEWNS = 0x200, 0x20000
_MS_RDONLY, _MS_REC, _MS_SLAVE = 1, 16384, 1 << 19
_lock = threading.Lock()


def without_proc() -> AbstractContextManager[None]:
    """Close /proc to this thread, and to the threads that it starts. Use only absolute paths."""
    with _lock:
        namespaces = _namespaces()
    return namespaces.visit(namespaces.enter_copy)


def with_proc() -> AbstractContextManager[None]:
    """Return to the process's own namespace, inside a block of `without_proc`."""
    return _namespaces().visit(_namespaces().enter_own)


def path_of(descriptor: int) -> bytes:
    """Return the real path of an open file, whether or not this thread has /proc."""
    return os.readlink(b"self/fd/%d" % descriptor, dir_fd=_proc())


def mount_table() -> Iterator[tuple[bytes, bytes, bytes]]:
    """List this thread's mounts, each as its mount point, its options and its file system type."""
    with open(_open_in_proc("thread-self/mountinfo"), "rb") as table:
        lines = list(table)
    for line in lines:
        point, options = line.split()[4:6]
        plain = re.sub(rb"\\([0-7]{3})", lambda octal: bytes([int(octal[1], 8)]), point)
        yield plain, options, line.partition(b" - ")[2].split()[0]


@cache
def _proc() -> int:
    return os.open("/proc", os.O_PATH)


def _open_in_proc(name: str, flags: int = os.O_RDONLY) -> int:
    return os.open(name, flags, dir_fd=_proc())


class _Namespaces:
    def __init__(self) -> None:
        import ctypes

        self._libc = ctypes.PyDLL(None, use_errno=True)
        self._get_errno = ctypes.get_errno
        self._root = os.stat("/")
        self._own = _open_in_proc("thread-self/ns/mnt")
        self._copy: int | None = None
        self._changes = select.poll()
        self._changes.register(_open_in_proc("thread-self/mountinfo"), select.POLLPRI)

    @contextmanager
    def visit(self, enter: Callable[[], None]) -> Iterator[None]:
        with ExitStack() as undo:
            undo.callback(os.close, namespace := _open_in_proc("thread-self/ns/mnt"))
            undo.callback(os.close, directory := _open_in_proc("thread-self/cwd", os.O_PATH))
            undo.callback(os.fchdir, directory)
            undo.callback(self._enter, namespace)
            enter()
            yield

    def enter_own(self) -> None:
        self._enter(self._own)

    def enter_copy(self) -> None:
        with _lock:
            # A new mount reaches the copy by itself only on a machine whose mounts are shared.
            if self._changes.poll(0) and self._copy is not None:
                os.close(self._copy)
                self._copy = None
            if self._copy is None:
                self._copy = self._make_copy()
            self._enter(self._copy)

    def _make_copy(self) -> int:
        self.enter_own()
        if not os.path.samestat(os.stat("/"), self._root):
            raise OSError(errno.EPERM, "the agent cannot act as an account inside a chroot")
        self._check(self._libc.unshare(_CLONE_NEWNS))
        self._check(self._libc.mount(None, b"/", None, _MS_REC | _MS_SLAVE, None))
        for point, _, kind in mount_table():
            if kind == b"proc":
                with suppress(FileNotFoundError):  # Another mount already hides this one.
                    self._check(self._libc.mount(b"none", point, b"tmpfs", _MS_RDONLY, b"mode=0"))
        return _open_in_proc("thread-self/ns/mnt")

    def _enter(self, namespace: int) -> None:
        # Threads share their root and working directory, and the other threads must not move.
        self._check(self._libc.unshare(_CLONE_FS))
        self._check(self._libc.setns(namespace, _CLONE_NEWNS))

    def _check(self, result: int) -> None:
        if result != 0:
            code = self._get_errno()
            raise OSError(code, f"the agent cannot use a mount namespace: {os.strerror(code)}")


_namespaces = cache(_Namespaces)
