"""A client's record of what it last published at a path, for batches that no node can publish."""

import os
from contextlib import suppress
from hashlib import sha256

import msgspec

from surefoot.protocol import codec
from surefoot.spec.files import File
from surefoot.spec.text import to_bytes
from surefoot.storage.local.digests import Digests


class _Stored(msgspec.Struct):
    files: list[File] = []
    submitted_at: float = 0.0
    taken: int = 0


class PublishedRecord:
    def __init__(self, folder: str, root: str, path: str, digests: Digests) -> None:
        name = sha256(to_bytes(root + path.rstrip("/"))).hexdigest()[:32]
        self._place = os.path.join(folder, name)
        self._stored = _Stored()
        with suppress(FileNotFoundError, msgspec.DecodeError), open(self._place, "rb") as file:
            data = file.read()
            if data.startswith(b"{"):
                self._stored = codec.decode(data, _Stored)
            elif not path.endswith("/"):
                # Format 1 kept digests without paths, which says enough only of a single file.
                with suppress(OSError):
                    found = digests.of(to_bytes(root + path)).as_file(path)
                    self._stored = _Stored([found] if found.digest.encode() in data else [])
        self.files = self._stored.files
        self.submitted_at = self._stored.submitted_at
        """Of the batch that published them."""
        self.taken = self._stored.taken

    def save(self, files: list[File], submitted_at: float, taken: int) -> None:
        """It is not synced. If it is lost, files are moved aside that could have been deleted."""
        if (stored := _Stored(files, submitted_at, taken)) != self._stored:
            with open(self._place, "wb") as file:
                file.write(codec.encode(stored))
