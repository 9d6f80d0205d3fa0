"""Record in a project which of its files Surefoot published.

These marks tell an old output from a user's own file, in a directory that holds both. They are
files in the project, and not rows in the ledger, so that they move with the project and outlive
`gc`. A mark is an empty file. Its name is a hash of a path and of the digest that was published
there.
"""

import os
from collections.abc import Iterable
from contextlib import suppress
from hashlib import sha256

from surefoot.spec.files import File
from surefoot.spec.paths import RESERVED_FOLDER
from surefoot.spec.text import to_bytes
from surefoot.storage.local import files as local_files


class Marks:
    """The marks of one project directory."""

    def __init__(self, root: str) -> None:
        self._folder = to_bytes(os.path.join(root, RESERVED_FOLDER, "published"))

    def exist_for(self, path: str) -> bool:
        """Return whether any file was ever marked under the first component of `path`."""
        return self.has(_top_of(path))

    def has(self, file: File) -> bool:
        return os.path.exists(self._path(file))

    def add(self, files: Iterable[File], umask: int) -> list[bytes]:
        """Mark files as published, and return the directories that must be synced."""
        wanted = {each for file in files for each in (file, _top_of(file.path))}
        new = [file for file in wanted if not self.has(file)]
        if not new:
            return []
        made = local_files.make_folders(self._folder, umask)
        for file in new:
            os.close(os.open(self._path(file), os.O_WRONLY | os.O_CREAT | os.O_NONBLOCK, 0o666))
        return [self._folder, *map(os.path.dirname, made)]

    def remove(self, files: Iterable[File]) -> None:
        for file in files:
            with suppress(OSError):
                os.unlink(self._path(file))

    def _path(self, file: File) -> bytes:
        name = sha256(to_bytes(f"{file.path}\0{file.digest}")).hexdigest()[:32]
        return b"%s/%s" % (self._folder, name.encode())


def _top_of(path: str) -> File:
    return File(path.partition("/")[0], "top")
