"""Keep a record, called a note, of each output that was published as a symlink into the store.

The object behind such a link is the only copy, so `gc` keeps the object while it has a note. A link
that is no longer where it was published may have been moved, and not deleted. So a note is removed
only when Surefoot itself replaces the link, or when an admin says that the missing links were
deleted.
"""

import errno
import os
from collections.abc import Callable
from hashlib import sha256
from typing import NamedTuple

from surefoot.storage.local import files


class Note(NamedTuple):
    """The record of one published symlink: the object's digest, and the path of the note itself."""

    digest: str
    path: bytes


class PublishedSymlinks:
    """Create and remove published symlinks, together with their notes.

    A note is itself a symlink, to the published path. Its name is the digest and the inode number
    of the published link.
    """

    def __init__(self, folder: bytes, path_of: Callable[[str], bytes]) -> None:
        self._folder = folder
        self._path_of = path_of

    def make(self, digest: str, draft: bytes, final: bytes) -> None:
        """Create a link at `draft`, and its note. The caller then renames the link to `final`."""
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
        # Format 1 named each note after a hash of the published path.
        by_path = sha256(final).hexdigest()[:16]
        files.remove(b"%s/%s-%s" % (self._folder, digest.encode(), by_path.encode()))

    def notes(self) -> list[Note]:
        try:
            names = os.listdir(self._folder)
        except (FileNotFoundError, NotADirectoryError):
            return []
        return [Note(name[:64].decode(), self._folder + b"/" + name) for name in names]

    def is_missing(self, note: Note) -> bool:
        """Return whether a link is known to be missing from the path where it was published."""
        try:
            return os.readlink(os.readlink(note.path)) != self._path_of(note.digest)
        except OSError as error:
            return error.errno in (errno.ENOENT, errno.ENOTDIR, errno.EINVAL)

    def forget_missing(self) -> None:
        for note in filter(self.is_missing, self.notes()):
            files.remove(note.path)

    def _note(self, digest: str, link: bytes) -> bytes:
        return b"%s/%s-%d" % (self._folder, digest.encode(), os.lstat(link).st_ino)
