"""System calls that only Linux has, and only on some file systems.

Where a call is not available, its function does not raise. It returns False or None instead.
"""

import errno
import fcntl
import os
import signal
import sys
from functools import cache
from typing import Any

_FICLONE = 0x40049409
_AT_FDCWD, _RENAME_NOREPLACE, _RENAME_EXCHANGE = -100, 1, 2
# The numbers by which statfs(2) names file systems.
_IN_MEMORY = {0x01021994, 0x858458F6, 0x958458F6}  # tmpfs, ramfs, hugetlbfs
_WITH_EXACT_LEASES = {0xEF53, 0x58465342, 0x9123683E, *_IN_MEMORY}  # ext4, XFS, btrfs


@cache
def _libc() -> Any:
    import ctypes

    return ctypes.CDLL(None, use_errno=True)


def reflink(source: int, target: int) -> bool:
    try:
        return sys.platform == "linux" and fcntl.ioctl(target, _FICLONE, source) == 0
    except OSError:
        return False


def exchange(one: bytes, other: bytes) -> bool:
    """Swap two paths atomically. Return False if that is not supported."""
    return _rename(one, other, _RENAME_EXCHANGE)


def rename_if_free(source: bytes, target: bytes) -> bool:
    """Rename atomically, or raise FileExistsError if `target` exists.

    Return False if that is not supported.
    """
    return _rename(source, target, _RENAME_NOREPLACE)


def _rename(source: bytes, target: bytes, flag: int) -> bool:
    """Call renameat2. Return False if the file system or the C library does not support it."""
    import ctypes

    rename = getattr(_libc(), "renameat2", None)
    if rename is None:
        return False
    if rename(_AT_FDCWD, source, _AT_FDCWD, target, flag) == 0:
        return True
    code = ctypes.get_errno()
    if code in (errno.EINVAL, errno.ENOSYS, errno.EOPNOTSUPP):
        return False
    raise OSError(code, os.strerror(code), target)


def start_writing(descriptor: int) -> None:
    """Start writing a file to disk, without waiting.

    Linux responds to this advice by starting to write, and it drops only the pages that are already
    clean.
    """
    if sys.platform == "linux":
        os.posix_fadvise(descriptor, 0, 1 << 20, os.POSIX_FADV_DONTNEED)


def _file_system(descriptor: int) -> int:
    import ctypes

    fields = (ctypes.c_ulong * 32)()  # Larger than struct statfs, whose first field is the type.
    return int(fields[0]) if _libc().fstatfs(descriptor, fields) == 0 else 0


def is_in_memory(descriptor: int) -> bool:
    """Return whether a file is on an in-memory file system, such as tmpfs.

    On those, a write through mmap does not change the file's timestamps.
    """
    return _file_system(descriptor) in _IN_MEMORY


def has_writer(descriptor: int) -> bool | None:
    """Return whether any process has this file open or mapped for writing, or None if unknown.

    The kernel grants a read lease only if there is no such process. Network file systems also
    refuse leases for other reasons, so the answer for them is None.
    """
    if _file_system(descriptor) not in _WITH_EXACT_LEASES:
        return None
    try:
        # A writer that opens the file during the lease causes a signal. The default signal, SIGIO,
        # would kill this process.
        fcntl.fcntl(descriptor, fcntl.F_SETSIG, signal.SIGURG)
        fcntl.fcntl(descriptor, fcntl.F_SETLEASE, fcntl.F_RDLCK)
        fcntl.fcntl(descriptor, fcntl.F_SETLEASE, fcntl.F_UNLCK)
    except BlockingIOError:
        return True
    except OSError:
        return None
    return False
