"""Measure a disk's free space, and hold some in reserve for the day that the disk fills."""

import errno
import os
from contextlib import suppress
from math import inf
from typing import NamedTuple

NO_SPACE_ERRORS = (errno.ENOSPC, errno.EDQUOT)
WORKING_ROOM_BYTES = 1 << 20
"""Enough to record how a job ended, or for one commit of `gc` or `cancel`."""
_PIECE_BYTES = 512 << 10
_LARGEST_SHARE_OF_DISK = 1 / 16


class Free(NamedTuple):
    """What `df` shows. Most quotas do not show here."""

    bytes: float
    files: float
    disk_bytes: float
    """The size of the whole file system."""

    @property
    def is_low(self) -> bool:
        return self.bytes < WORKING_ROOM_BYTES or self.files < 2


def free_space(directory: bytes) -> Free:
    """A limit that the file system does not have, or cannot tell, is infinite."""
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
    """Try to make a file of `size` bytes, and return the error if there is no room for it.

    Only trying can find a quota, or the blocks that a file system keeps for root.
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
            os.close(descriptor)  # NFS reports a quota only now.
    except OSError:
        os.unlink(path)
        raise


class Reserve:
    """Files that hold space until something that matters cannot be written without it.

    The reserve is given up piece by piece, because other writers soon take whatever is free.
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
        """If the disk is full, give up as many pieces as a small write needs."""
        if not lack_of_room(self._folder, WORKING_ROOM_BYTES):
            return
        self.is_complete = False
        # One more than the room needs, since a write may also need a new file or two.
        pieces = [piece for piece in self._pieces(self._most_bytes) if os.path.exists(piece)]
        for piece in pieces[-(WORKING_ROOM_BYTES // _PIECE_BYTES + 1) :]:
            with suppress(OSError):
                os.unlink(piece)

    def _pieces(self, size: float) -> list[bytes]:
        return [b"%s/reserve/%d" % (self._folder, n) for n in range(int(size // _PIECE_BYTES))]
