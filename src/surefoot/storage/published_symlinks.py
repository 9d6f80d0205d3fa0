"""Notes of the outputs that were published as symlinks into the store.

The object behind such a link is the only copy, so `gc` keeps it while it has a note. A link that is
no longer where it was published may have been moved, and not deleted. So a note goes only when
Surefoot itself replaces the link, or when an admin says that the missing links are gone.
"""

import errno
import os
from collections.abc import Callable
from hashlib import sha256
from typing import NamedTuple

from surefoot.storage.local import files


class Note(NamedTuple):
    digest: str
    path: bytes


class PublishedSymlinks:
    """A note is a symlink to the published path. Its name is the digest and the link's inode."""

    def __init__(self, folder: bytes, path_of: Callable[[str], bytes]) -> None:
        self._folder = folder
        self._path_of = path_of

    def make(self, digest: str, draft: bytes, final: bytes) -> None:
        """The link is made as `draft`, and the caller renames it to `final`."""
        os.symlink(self._path_of(digest), draft)
        for made in files.make_folders(self._folder, 0o077):
            files.sync(os.path.dirname(made))
        note = self._note(digest, draft)
        files.remove(note)
        os.symlink(final, note)
        files.sync(self._folder)

    def leads_to(self, digest: str, path: bytes) -> bool:
        return os.path.islink(path) and os.readlink(path) == self._path_of(digest)

    def remove(self, digest: str, path: bytes, final: bytes) -> None:
        note = self._note(digest, path)
        os.unlink(path)
        files.remove(note)
        # Format 1 named a note for the published path.
        by_path = sha256(final).hexdigest()[:16]
        files.remove(b"%s/%s-%s" % (self._folder, digest.encode(), by_path.encode()))

    def notes(self) -> list[Note]:
        try:
            names = os.listdir(self._folder)
        except (FileNotFoundError, NotADirectoryError):
            return []
        return [Note(name[:64].decode(), self._folder + b"/" + name) for name in names]

    def is_missing(self, note: Note) -> bool:
        """Say whether a link is known not to be where it was published."""
        try:
            return os.readlink(os.readlink(note.path)) != self._path_of(note.digest)
        except OSError as error:
            return error.errno in (errno.ENOENT, errno.ENOTDIR, errno.EINVAL)

    def forget_missing(self) -> None:
        for note in filter(self.is_missing, self.notes()):
            files.remove(note.path)

    def _note(self, digest: str, link: bytes) -> bytes:
        return b"%s/%s-%d" % (self._folder, digest.encode(), os.lstat(link).st_ino)
