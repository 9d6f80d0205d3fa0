"""Shortcuts that Linux has on some file systems. Nothing depends on their working."""

import fcntl
import os
import sys

_FICLONE = 0x40049409
_AT_FDCWD, _RENAME_EXCHANGE = -100, 2


def reflink(source: int, target: int) -> bool:
    try:
        return sys.platform == "linux" and fcntl.ioctl(target, _FICLONE, source) == 0
    except OSError:
        return False


def exchange(one: bytes, other: bytes) -> bool:
    import ctypes

    rename = getattr(ctypes.CDLL(None), "renameat2", None)
    return bool(rename and rename(_AT_FDCWD, one, _AT_FDCWD, other, _RENAME_EXCHANGE) == 0)


def start_writing(descriptor: int) -> None:
    """Linux takes this advice by starting to write, and drops only the pages that are clean."""
    if sys.platform == "linux":
        os.posix_fadvise(descriptor, 0, 1 << 20, os.POSIX_FADV_DONTNEED)
