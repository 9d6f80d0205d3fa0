"""The spool: an append-only stream of everything that a keeper reports, split into files.

Each file is named after the stream position at which it starts. On a local disk nothing is synced.
A write survives the death of any process, and if the machine itself stops, its attempts count as
lost. On NFS every write is synced, because a full quota would otherwise lose records unnoticed.
"""

import errno
import os

from surefoot.node.keeper.free_space import free_space
from surefoot.node.keeper.own_folder import OwnFolder
from surefoot.node.keeper.protocol import HEADER, DamagedFrame, Message, pack, unpack

_FILE_BYTES = 4 << 20
_LEFT_FREE_BYTES = 3 * _FILE_BYTES
_READ_BYTES = 1 << 20
_PREFIX = "spool."


def _name(start: int) -> str:
    return f"{_PREFIX}{start:016d}"


def _path(folder: str, start: int) -> str:
    return os.path.join(folder, _name(start))


class SpoolWriter:
    """The keeper's side of the spool, which buffers records and writes them as frames."""

    def __init__(self, folder: OwnFolder) -> None:
        self.position = 0
        """The end of the last whole frame on disk."""
        self.failure: str | None = None
        self._records: list[Message] = []
        self._folder = folder
        self._file_start = 0
        self._previous_path = ""
        self._file: int | None = None
        self._frame_bytes = 0
        self._unwritten = b""
        self.add = self._records.append

    def flush(self) -> bool:
        """Write the added records, and return whether that succeeded.

        After a failure the records are kept, and the next call tries again.
        """
        try:
            while self._unwritten or self._records:
                if not self._unwritten:
                    self._begin_frame()
                assert self._file is not None
                # Give the offset, because a synced write that fails may still move the file's own.
                end = self.position - self._file_start + self._frame_bytes
                written = os.pwrite(self._file, self._unwritten, end - len(self._unwritten))
                self._unwritten = self._unwritten[written:]
                if not self._unwritten:
                    self.position += self._frame_bytes
        except OSError as error:
            self.failure = f"cannot write to {self._folder.path}: {error.strerror}"
            return False
        self.failure = None
        return True

    def _begin_frame(self) -> None:
        if self._file is None or self.position - self._file_start >= _FILE_BYTES:
            self._leave_room_for_logs()
            file = self._folder.create(_name(self.position))
            # The current umask is the last job's, so set the mode explicitly.
            os.fchmod(file, 0o600)
            if self._file is not None:
                os.close(self._file)
                self._previous_path = _path(self._folder.path, self._file_start)
            self._file, self._file_start = file, self.position
        self._unwritten = pack(self._records)
        self._frame_bytes = len(self._unwritten)
        self._records.clear()

    def _leave_room_for_logs(self) -> None:
        """Raise ENOSPC if unreported output is using up the last of the disk space.

        The server may share this disk, and needs space to store that output as logs.
        """
        has_backlog = os.path.exists(self._previous_path)
        if has_backlog and free_space(os.fsencode(self._folder.path)).bytes < _LEFT_FREE_BYTES:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


class SpoolReader:
    """The agent's side of the spool, which reads records and deletes files it no longer needs."""

    def __init__(self, folder: str) -> None:
        self.damaged = False
        self._folder = folder

    def read(self, position: int) -> tuple[list[Message], int]:
        """Return some of the records that follow `position`, and the position after them."""
        starts = self._starts()
        start = max((start for start in starts if start <= position), default=None)
        records: list[Message] = []
        if start is not None:
            records, position = self._read_file(start, position)
        later = [start for start in starts if start > position]
        if records or not later:
            return records, position
        self.damaged = True  # The file that holds `position` is gone, short or unreadable.
        return self.read(later[0])

    def _read_file(self, start: int, position: int) -> tuple[list[Message], int]:
        with open(_path(self._folder, start), "rb") as file:
            left = os.fstat(file.fileno()).st_size - (position - start)
            file.seek(position - start)
            buffer = bytearray(file.read(_READ_BYTES))
            if len(buffer) >= HEADER.size:
                first_frame = HEADER.size + HEADER.unpack_from(buffer)[0]
                if len(buffer) < first_frame <= left:
                    buffer += file.read(first_frame - len(buffer))
        size = len(buffer)
        try:
            return unpack(buffer), position + size - len(buffer)
        except DamagedFrame:
            self.damaged = True
            return [], position

    def oldest(self) -> int:
        return min(self._starts(), default=0)

    def trim(self, position: int) -> None:
        """Delete the files that lie wholly before `position`."""
        for start in [start for start in self._starts() if start <= position][:-1]:
            os.unlink(_path(self._folder, start))

    def _starts(self) -> list[int]:
        names = (name for name in os.listdir(self._folder) if name.startswith(_PREFIX))
        return sorted(int(name.removeprefix(_PREFIX)) for name in names)
