"""Keep a node's scratch space from using up its memory.

Files on a tmpfs count against the memory limit of the allocation that wrote them, and the kernel
cannot drop them. Many compute nodes have their /tmp on a tmpfs.
"""

import os
import shutil
import tempfile

from surefoot.storage.local import linux

_ON_DISK = "/var/tmp"
_MEMORY_PER_CACHED_BYTE = 50


def is_in_memory(directory: str) -> bool:
    try:
        descriptor = os.open(directory, os.O_RDONLY | os.O_DIRECTORY)
    except OSError:
        return False
    try:
        return linux.is_in_memory(descriptor)
    finally:
        os.close(descriptor)


def default_scratch() -> str:
    """Return the temporary directory, or one on a disk if nobody chose it and it is in memory."""
    usual = tempfile.gettempdir()
    has_disk = os.access(_ON_DISK, os.W_OK | os.X_OK) and not is_in_memory(_ON_DISK)
    return _ON_DISK if usual == "/tmp" and has_disk and is_in_memory(usual) else usual


def cache_limit_bytes(directory: str, memory_bytes: int) -> int | None:
    """Return a small limit for a cache that is in memory, or None if the usual limit will do."""
    if not is_in_memory(directory):
        return None
    return max(
        1, min(memory_bytes // _MEMORY_PER_CACHED_BYTE, shutil.disk_usage(directory).free // 4)
    )
