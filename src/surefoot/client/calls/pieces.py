"""Cut pickles into pieces: small ones that travel inline, and large ones for the store.

A large piece is named by its checksum. So an array that is passed to a thousand calls is uploaded
and stored once, even though each call's pickle is different.
"""

import os
import shutil
import threading
import weakref
from collections.abc import Sequence
from hashlib import sha256
from tempfile import mkdtemp
from typing import Any

from surefoot.python_worker.pickling import as_buffer
from surefoot.python_worker.protocol import MAX_INLINE_BYTES
from surefoot.spec.calls import stored_piece

# A pickler writes a larger string or buffer by itself. Its other writes are half of this at most.
_ONE_OBJECT_BYTES = 256 << 10
_Buffer = bytes | memoryview


class _Folder:
    """A temporary directory that lasts as long as any file in it is needed."""

    def __init__(self) -> None:
        self.path = mkdtemp(prefix="surefoot-")
        weakref.finalize(self, _remove, os.getpid(), self.path)


def _remove(owner: int, path: str) -> None:
    if os.getpid() != owner:
        return  # A fork of this program must leave the files alone.
    if os.path.isdir(path):
        shutil.rmtree(path, ignore_errors=True)
    elif os.path.exists(path):
        os.unlink(path)


class LargePiece:
    """A piece in a temporary file, which is deleted when no call refers to this object."""

    def __init__(self, folder: _Folder, digest: str, buffers: Sequence[_Buffer]) -> None:
        self.file = stored_piece(digest, sum(map(len, buffers)))
        self.path = f"{folder.path}/{digest}.{os.urandom(4).hex()}"
        self._folder = folder
        with open(self.path, "wb") as file:
            weakref.finalize(self, _remove, os.getpid(), self.path).atexit = False
            file.writelines(buffers)


LocalPiece = bytes | LargePiece


class Pieces:
    """Makes pieces, and keeps one temporary file for each distinct large one."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._folder: _Folder | None = None
        self._large: weakref.WeakValueDictionary[str, LargePiece] = weakref.WeakValueDictionary()

    def of(self, *buffers: _Buffer) -> LocalPiece:
        if sum(map(len, buffers)) <= MAX_INLINE_BYTES:
            return b"".join(buffers)
        checksum = sha256()
        for buffer in buffers:
            checksum.update(buffer)
        digest = checksum.hexdigest()
        with self._lock:
            if (piece := self._large.get(digest)) is None:
                self._folder = self._folder or _Folder()
                piece = self._large[digest] = LargePiece(self._folder, digest, buffers)
        return piece


class PieceWriter:
    """A file for a pickler, which cuts the stream around each large argument or object."""

    def __init__(self, pieces: Pieces) -> None:
        self._pieces = pieces
        self._done: list[LocalPiece] = []
        self._small = b""
        self._current: list[_Buffer] = []

    def write(self, data: Any) -> None:
        buffer = as_buffer(data)
        if len(buffer) < _ONE_OBJECT_BYTES:
            self._current.append(bytes(buffer))
        else:
            self.end_argument()
            self._add(self._pieces.of(buffer))

    def end_argument(self) -> None:
        current, self._current = self._current, []
        self._add(self._pieces.of(*current))

    def _add(self, piece: LocalPiece) -> None:
        if isinstance(piece, bytes) and len(self._small) + len(piece) <= MAX_INLINE_BYTES:
            self._small += piece
            return
        if self._small:
            self._done.append(self._small)
        self._small = piece if isinstance(piece, bytes) else b""
        if isinstance(piece, LargePiece):
            self._done.append(piece)

    def finish(self) -> list[LocalPiece]:
        return [*self._done, self._small] if self._small else self._done
