"""Save the manifests of a node's attempts, so that a restarted agent can finish them.

One file has a line for each manifest, and a line with the attempt's id once the attempt is done.
Like the spool, the file is not synced, so it is not trusted after a reboot.
"""

import os
from contextlib import suppress

import msgspec

from surefoot.node.files.attempt_tracker import Manifest
from surefoot.protocol import codec

_SPARE_BYTES = 1 << 20


class Manifests:
    """Reads and appends to a node's manifest file, and compacts the file when it grows."""

    def __init__(self, folder: str) -> None:
        self._path = os.path.join(folder, "manifests")
        self._live: dict[int, bytes] = {}
        self._rewrite_at = _SPARE_BYTES

    def read(self) -> list[Manifest]:
        found: dict[int, Manifest] = {}
        with suppress(FileNotFoundError), open(self._path, "rb") as file:
            for line in file:
                if line.strip().isdigit():
                    found.pop(int(line), None)
                    continue
                # An incomplete line belongs to an attempt that never started.
                with suppress(msgspec.DecodeError):
                    manifest = codec.decode(line, Manifest)
                    found[manifest.attempt] = manifest
        self._live = {attempt: codec.encode(manifest) for attempt, manifest in found.items()}
        return list(found.values())

    def add(self, manifest: Manifest) -> None:
        self._append(line := codec.encode(manifest))
        self._live[manifest.attempt] = line

    def remove(self, attempt: int) -> None:
        with suppress(OSError):  # If this fails, a later agent only repeats some work.
            if self._live.pop(attempt, None) and self._append(b"%d" % attempt) > self._rewrite_at:
                with open(self._path + ".new", "wb") as file:
                    self._rewrite_at = (
                        2 * file.write(b"\n".join(self._live.values())) + _SPARE_BYTES
                    )
                os.rename(self._path + ".new", self._path)

    def _append(self, line: bytes) -> int:
        """Append a line, and return the file's new size."""
        descriptor = os.open(self._path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
        try:
            data = b"\n" + line
            while data:
                data = data[os.write(descriptor, data) :]
            return os.lseek(descriptor, 0, os.SEEK_CUR)
        finally:
            os.close(descriptor)
