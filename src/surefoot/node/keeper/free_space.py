"""Measure a disk's free space, and reserve some space for when the disk fills."""

import errno
import os
from contextlib import suppress
from math import inf
from typing import NamedTuple

NO_SPACE_ERRORS = (errno.ENOSPC, errno.EDQUOT)
WORKING_ROOM_BYTES = 1 << 20
"""Enough space to record how a job ended, or for one commit of `gc` or `cancel`."""
_PIECE_BYTES = 512 << 10
_LARGEST_SHARE_OF_DISK = 1 / 16


class Free(NamedTuple):
    """The free space and inodes of a file system, as `df` shows them, without most quotas."""

    bytes: float
    files: float
    disk_bytes: float
    """The size of the whole file system."""

    @property
    def is_low(self) -> bool:
        return self.bytes < WORKING_ROOM_BYTES or self.files < 2


def free_space(directory: bytes) -> Free:
    """Measure the file system of `directory`. An absent or unknown limit is infinite."""
    try:
        disk = os.statvfs(directory)
    except OSError:
        return Free(inf, inf, inf)
    return Free(
        disk.f_bavail * disk.f_frsize if disk.f_blocks else inf,
        disk.f_favail if disk.f_files else inf,
        disk.f_blocks * disk.f_frsize or inf,
    )


def lack_of_room(directory: bytes, size: int) -> OSError | None:
    """Try to create a file of `size` bytes, and return the error if there is no room for it.

    Only a real write reveals a quota, or the blocks that a file system reserves for root.
    """
    path = b"%s/.room-%s" % (directory, os.urandom(8).hex().encode())
    try:
        _allocate(path, size)
        os.unlink(path)
    except OSError as error:
        if error.errno in NO_SPACE_ERRORS:
            return error
    return None


def _allocate(path: bytes, size: int) -> None:
    descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
    try:
        try:
            os.posix_fallocate(descriptor, 0, size)
        finally:
            os.close(descriptor)  # NFS reports an exceeded quota only on close.
    except OSError:
        os.unlink(path)
        raise


class Reserve:
    """Files that reserve disk space, and are deleted when an important write needs the space.

    The reserve is released piece by piece, because other writers soon take any free space.
    """

    def __init__(self, folder: str, most_bytes: int) -> None:
        self.is_complete = False
        self._folder = os.fsencode(folder)
        self._most_bytes = most_bytes

    def refill(self) -> None:
        """Make the missing pieces, if that leaves plenty of room for everything else."""
        with suppress(OSError):
            disk = os.statvfs(self._folder)
            size = min(self._most_bytes, disk.f_blocks * disk.f_frsize * _LARGEST_SHARE_OF_DISK)
            missing = [piece for piece in self._pieces(size) if not os.path.exists(piece)]
            if missing:
                wanted_bytes = len(missing) * _PIECE_BYTES + 2 * WORKING_ROOM_BYTES
                free = free_space(self._folder)
                if free.bytes < wanted_bytes or free.files < 4 * len(missing):
                    return
                if lack_of_room(self._folder, wanted_bytes):
                    return
                with suppress(FileExistsError):
                    os.mkdir(self._folder + b"/reserve", 0o700)
            for piece in missing:
                _allocate(piece, _PIECE_BYTES)
            self.is_complete = True

    def make_room(self) -> None:
        """If the disk is full, delete enough pieces of the reserve to allow a small write."""
        if not lack_of_room(self._folder, WORKING_ROOM_BYTES):
            return
        self.is_complete = False
        # Delete one extra piece, because the write may also need to create a file or two.
        pieces = [piece for piece in self._pieces(self._most_bytes) if os.path.exists(piece)]
        for piece in pieces[-(WORKING_ROOM_BYTES // _PIECE_BYTES + 1) :]:
            with suppress(OSError):
                os.unlink(piece)

    def _pieces(self, size: float) -> list[bytes]:
        return [b"%s/reserve/%d" % (self._folder, n) for n in range(int(size // _PIECE_BYTES))]
