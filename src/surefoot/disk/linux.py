"""Two shortcuts that Linux has on some file systems. Each says whether it worked."""

import fcntl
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
