"""Choose the shell for a pool's scripts, and read the end of what a script or an agent printed."""

import os
import shutil
from typing import IO

from surefoot.spec.limits import MAX_EXCERPT_BYTES

_CUT = b"[the start is left out]\n"


def log_tail(file: IO[bytes]) -> bytes:
    """Return the last bytes of a log, which is where the cause of a failure usually is.

    The file's offset is not moved, because a process that is still writing may share that offset.
    """
    size = os.fstat(file.fileno()).st_size
    if size <= MAX_EXCERPT_BYTES:
        return os.pread(file.fileno(), MAX_EXCERPT_BYTES, 0)
    kept = MAX_EXCERPT_BYTES - len(_CUT)
    return _CUT + os.pread(file.fileno(), kept, size - kept)


def strict_shell() -> list[str]:
    return ["bash", "-e", "-o", "pipefail"] if shutil.which("bash") else ["sh", "-e"]
