"""Remember what this client last published at each path, for batches no node can publish."""

import os
from contextlib import suppress
from hashlib import sha256

import msgspec

from surefoot.protocol import codec
from surefoot.spec.files import File
from surefoot.spec.text import to_bytes
from surefoot.storage.local.digests import Digests


class _RecordFile(msgspec.Struct):
    files: list[File] = []
    submitted_at: float = 0.0
    taken: int = 0


class PublishedRecord:
    """The record of the files that this client last published at one output path."""

    def __init__(self, folder: str, root: str, path: str, digests: Digests) -> None:
        name = sha256(to_bytes(root + path.rstrip("/"))).hexdigest()[:32]
        self._place = os.path.join(folder, name)
        self._stored = _RecordFile()
        with suppress(FileNotFoundError, msgspec.DecodeError), open(self._place, "rb") as file:
            data = file.read()
            if data.startswith(b"{"):
                self._stored = codec.decode(data, _RecordFile)
            elif not path.endswith("/"):
                # Format 1 stored digests without paths, which is enough only for a single file.
                with suppress(OSError):
                    found = digests.of(to_bytes(root + path)).as_file(path)
                    self._stored = _RecordFile([found] if found.digest.encode() in data else [])
        self.files = self._stored.files
        self.submitted_at = self._stored.submitted_at
        """When the batch that published the files was submitted."""
        self.taken = self._stored.taken

    def save(self, files: list[File], submitted_at: float, taken: int) -> None:
        """Write the record if it has changed.

        The record is not synced. If it is lost, files that could have been deleted are only moved
        aside.
        """
        if (stored := _RecordFile(files, submitted_at, taken)) != self._stored:
            with open(self._place, "wb") as file:
                file.write(codec.encode(stored))
