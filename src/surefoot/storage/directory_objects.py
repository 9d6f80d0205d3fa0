"""Store files in a local directory, named by the digest of their contents.

An object is checked against its digest whenever it is used. Objects are read-only, except that an
object that has been mounted as an input has the mode of that input.
"""

import os
import stat
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import partial
from hashlib import sha256

from msgspec.structs import replace

from surefoot.spec.files import File
from surefoot.spec.limits import MAX_COPIED_BYTES
from surefoot.spec.text import from_bytes, to_bytes
from surefoot.storage.local import files
from surefoot.storage.local.digests import BLOCK_BYTES, Content, Digests
from surefoot.storage.published_symlinks import PublishedSymlinks
from surefoot.storage.work_dirs import Leftover, leftovers_in

_HOUR = 3600
# New objects are dated this far in the past. Any later write then changes the modification time, so
# the digest can be cached at once.
_BACKDATED_NS = 2_000_000_000


class Objects:
    """A directory of files that are named by digest: a server's store, or a node's cache."""

    def __init__(self, store: str, digests: Digests, work_directory: str | None = None) -> None:
        self.digests = digests
        self._root = os.path.realpath(to_bytes(store))
        self.directory = from_bytes(self._root)
        self.work_directory = work_directory or from_bytes(os.path.realpath(self._root + b"/work"))
        """By default this is beside the objects, so that outputs can be stored without a copy."""
        self.symlinks = PublishedSymlinks(self._root + b"/links", self.path_of)

    def path_of(self, digest: str) -> bytes:
        return b"%s/objects/%s/%s" % (self._root, digest[:2].encode(), digest.encode())

    def holds(self, digest: str) -> bool:
        return self.digests.is_at(self.path_of(digest), digest, is_in_store=True)

    can_restore = holds

    def place_of(self, digest: str) -> str:
        return from_bytes(self.path_of(digest))

    def missing(self, digests: list[str]) -> list[str]:
        return [digest for digest in digests if not self.holds(digest)]

    def read(self, digest: str, offset: int = 0) -> Iterator[bytes]:
        def blocks() -> Iterator[bytes]:
            with open(self.path_of(digest), "rb") as file:
                file.seek(offset)
                yield from iter(partial(file.read, BLOCK_BYTES), b"")

        if not os.path.isfile(self.path_of(digest)):
            raise files.Damaged(f"{self.place_of(digest)} is missing")
        return blocks()

    def listed(self) -> Iterator[tuple[str, os.stat_result]]:
        with suppress(FileNotFoundError):
            for entry in files.walk(self._root + b"/objects"):
                with suppress(FileNotFoundError):
                    if len(entry.name) == 64:
                        yield entry.name.decode(), entry.stat()
                    elif (
                        entry.name[:1] == b"." and time.time() - entry.stat().st_ctime > 24 * _HOUR
                    ):
                        os.unlink(entry.path)  # This is a temporary file that a crash left behind.

    def inventory(self) -> Iterator[tuple[str, int, float]]:
        return ((digest, status.st_size, status.st_ctime) for digest, status in self.listed())

    def remove(self, digests: list[str]) -> None:
        for digest in digests:
            files.remove(self.path_of(digest))

    def leftovers(self) -> list[Leftover]:
        return leftovers_in(self.work_directory)

    def remove_leftover(self, name: str) -> None:
        # The node that left the directory may be removing it too.
        with suppress(FileNotFoundError):
            files.remove(os.fsencode(os.path.join(self.work_directory, name)))

    def unfinished(self, name: str) -> bytes:
        """Return a path for a file that is still arriving, from which `keep` can move it."""
        os.makedirs(folder := self._root + b"/arriving", 0o700, exist_ok=True)
        return folder + b"/" + to_bytes(name)

    def drop_unfinished(self, older_than_seconds: float) -> None:
        with suppress(OSError):
            for entry in files.walk(self._root + b"/arriving"):
                if time.time() - entry.stat().st_mtime > older_than_seconds:
                    os.unlink(entry.path)

    def keep(self, path: bytes, digest: str) -> None:
        os.chmod(path, 0o400)
        self._draft(digest)
        os.rename(path, self.path_of(digest))
        files.set_date(self.path_of(digest), time.time_ns() - _BACKDATED_NS)
        self.sync([digest])
        self._cache_digest(self.path_of(digest), digest, os.path.getsize(self.path_of(digest)))

    def store_stream(self, data: Iterable[bytes]) -> tuple[str, int]:
        """Store data whose digest is not known yet. Return its digest and its size."""
        hashed = sha256()

        def seen() -> Iterator[bytes]:
            for block in data:
                hashed.update(block)
                yield block

        files.write(path := self.unfinished(os.urandom(8).hex()), seen(), 0o600)
        size = os.path.getsize(path)
        self.keep(path, hashed.hexdigest())
        return hashed.hexdigest(), size

    def write(self, objects: Iterable[bytes]) -> list[str]:
        digests = []
        for data in objects:
            digests.append(digest := sha256(data).hexdigest())
            if not self.holds(digest):
                files.write(draft := self._draft(digest), [data], 0o400)
                os.rename(draft, self.path_of(digest))
        self.sync(digests)
        return digests

    def take(self, source: bytes, content: Content, is_sole_name: bool) -> None:
        """Add a file to the store as a hard link, so that this can be repeated after a crash.

        The file is copied instead if something else could still write to it, or if it cannot be
        linked.
        """
        digest, mode = content.digest, _read_only(content.mode)
        if self.holds(digest):
            return
        draft = self._draft(digest)
        try:
            if not is_sole_name:
                raise PermissionError
            os.link(source, draft)
            os.chmod(draft, mode)
        except OSError:
            files.remove(draft)
            files.copy(source, draft, mode, digest, self.digests)
        os.rename(draft, self.path_of(digest))
        self._cache_digest(self.path_of(digest), digest, content.size)

    def _cache_digest(self, path: bytes, digest: str, size: int) -> None:
        """Cache a large file's digest, so that the file is not hashed again.

        The file is synced first. Otherwise a power cut could corrupt it while the cache still
        trusted it.
        """
        if size > MAX_COPIED_BYTES:
            files.sync(path)
            self.digests.cache_known(path, digest, is_in_store=True)

    def sync(self, digests: Iterable[str]) -> None:
        """Sync objects to disk.

        An object that already existed is synced too, because its writer may not have synced it yet.
        """
        paths = set(map(self.path_of, digests))
        files.sync_all(paths)
        files.sync_all(set(map(os.path.dirname, paths)))

    def copy_out(self, file: File, target: bytes) -> None:
        source = self.path_of(file.digest)
        try:
            files.copy(source, target, file.mode | 0o400, file.digest, self.digests)
        except OSError as error:
            if error.filename == source and not files.is_shortage(error):
                raise files.Damaged from None
            raise
        files.set_date(target, file.modified_ns)

    def link_out(self, file: File, target: bytes, final: bytes) -> None:
        """Publish an object as a hard link, or else as a symlink.

        A link shares the object's mode, so the object is copied instead if its mode is wrong for
        this file.
        """
        source, mode = self.path_of(file.digest), _read_only(file.mode)
        status = os.stat(source)
        if _read_only(status.st_mode) != mode:
            self.copy_out(replace(file, mode=mode), target)
            return
        with self.digests.keeping_cached(source, is_in_store=True):
            os.chmod(source, mode)
            if status.st_nlink == 1 or file.modified_ns > status.st_mtime_ns:
                files.set_date(source, file.modified_ns)
            with suppress(OSError):
                os.link(source, target)
                return
        self.symlinks.make(file.digest, target, final)

    def is_link_to(self, digest: str, path: bytes) -> bool:
        return self.symlinks.leads_to(digest, path)

    def remove_link(self, digest: str, path: bytes, final: bytes) -> None:
        self.symlinks.remove(digest, path, final)

    def prepare_to_share(self, file: File, is_mounted: bool) -> bool:
        """Give an object the mode and date of an input, before it is mounted or linked for a job.

        A mount is read-only whatever the mode, but a link is not. Return False if the object cannot
        be used for the input, because a published link keeps its mode from being changed.
        """
        path = self.path_of(file.digest)
        if not self.holds(file.digest):
            raise files.Damaged
        status = os.stat(path)
        mode = file.mode | 0o400 if is_mounted else _read_only(file.mode)
        if stat.S_IMODE(status.st_mode) != mode and self._may_be_published(file.digest, status):
            mode = stat.S_IMODE(status.st_mode)
            if (mode ^ file.mode) & 0o100:
                return False
        with self.digests.keeping_cached(path, is_in_store=True):
            if stat.S_IMODE(status.st_mode) != mode:
                os.chmod(path, mode)
            if not files.is_same_date(status.st_mtime_ns, file.modified_ns):
                files.set_date(path, file.modified_ns)
        return True

    def _may_be_published(self, digest: str, status: os.stat_result) -> bool:
        if status.st_mode & 0o222:
            return False
        return status.st_nlink > 1 or any(note.digest == digest for note in self.symlinks.notes())

    def _draft(self, digest: str) -> bytes:
        folder = os.path.dirname(self.path_of(digest))
        for made in files.make_folders(folder, 0o077):
            files.sync(os.path.dirname(made))
        return b"%s/.%s" % (folder, os.urandom(8).hex().encode())


def _read_only(mode: int) -> int:
    return mode & 0o555 | 0o400
