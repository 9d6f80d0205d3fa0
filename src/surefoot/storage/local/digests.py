"""Hash files, and cache the digests of large files for as long as the files are unchanged.

A cached digest is matched to its file by size and timestamps. So a digest is cached only when any
later write is sure to change those.
"""

import errno
import os
import stat
import threading
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from hashlib import sha256
from typing import NamedTuple

from surefoot.spec.files import MAX_DATE_NS, File
from surefoot.spec.text import to_bytes
from surefoot.storage.local import linux
from surefoot.storage.local.account_rights import as_agent, is_acting, open_to_read, status_of
from surefoot.storage.local.symlink_limits import check_opened

BLOCK_BYTES = 1 << 20
# Hashing a smaller file costs no more than looking it up.
_CACHED_FROM_BYTES = 64 << 10
# Two writes this close together may leave the same timestamps. The coarse tick is for file systems
# that keep only whole seconds.
_TICK_NS, _COARSE_TICK_NS = 50_000_000, 2_000_000_000
_LOCKS = 64
_MAX_CONTENTS_BYTES = 64 << 20


class Content(NamedTuple):
    """A file's digest, size, mode and modification time."""

    digest: str
    size: int
    mode: int
    modified_ns: int

    def as_file(self, path: str, in_place: bool = False, side_of: str | None = None) -> File:
        digest, size, mode, modified_ns = self
        return File(path, digest, size, mode, in_place, side_of, modified_ns=modified_ns)


class _CacheEntry(NamedTuple):
    digest: str
    first_ctime_ns: int
    """The file's ctime when it was hashed. Surefoot's own links and renames do not change this."""


@contextmanager
def reading(path: bytes) -> Iterator[tuple[int, os.stat_result]]:
    """Open a regular file for reading, and refuse any other kind.

    Opening a named pipe in the usual way could block for ever.
    """
    descriptor = open_to_read(path)
    try:
        check_opened(descriptor, path)
        status = os.fstat(descriptor)
        if not stat.S_ISREG(status.st_mode):
            raise OSError(errno.EINVAL, "it is not a regular file", path)
        yield descriptor, status
    finally:
        os.close(descriptor)


def contents_of(path: bytes) -> bytes:
    """Read a small regular file that a job or a user could have replaced with anything."""
    with reading(path) as (descriptor, status):
        if status.st_size > _MAX_CONTENTS_BYTES:
            raise OSError(errno.EFBIG, os.strerror(errno.EFBIG), path)
        return os.read(descriptor, status.st_size)


def blocks(descriptor: int, size: int) -> Iterator[bytes]:
    """Read a file in blocks.

    `size` is the expected size, which is used only to save a large buffer and a system call.
    """
    wanted = min(BLOCK_BYTES, size + 1)
    while block := os.read(descriptor, wanted):
        yield block
        if len(block) == size < wanted:
            return
        wanted, size = BLOCK_BYTES, -1


def date_of(status: os.stat_result) -> int:
    """Return a file's modification time, limited to the range that a `File` can hold.

    The result is never 0, because in a `File` 0 means unknown.
    """
    return min(max(status.st_mtime_ns, 1), MAX_DATE_NS)


def seconds_until_settled(time_ns: int) -> float:
    """Return for how much longer another write could leave a file with this same timestamp."""
    tick_ns = _TICK_NS if time_ns % 1_000_000_000 else _COARSE_TICK_NS
    age_ns = time.time_ns() - time_ns
    return (tick_ns - age_ns) / 1e9 if abs(age_ns) < tick_ns else 0.0


def flush(descriptor: int) -> None:
    """Write a file's changed pages to disk, so that the next write changes its timestamps.

    A write through mmap changes the timestamps only if it is the first write to a clean page.
    """
    with suppress(OSError):  # A file system that cannot sync is read-only.
        os.fdatasync(descriptor)


def _stamp(status: os.stat_result) -> bytes:
    return b"%d,%d,%d" % (status.st_size, status.st_mtime_ns, status.st_ctime_ns)


def _content(digest: str, size: int, status: os.stat_result) -> Content:
    return Content(digest, size, status.st_mode & 0o777, date_of(status))


class Digests:
    """Compute the digests of files, with a cache on disk for large files.

    Each cache entry is a symlink that is named after the file's inode. A symlink is written
    atomically, and is read in one system call.
    """

    def __init__(self, folder: str) -> None:
        self._folder = to_bytes(folder)
        self._locks = [threading.RLock() for _ in range(_LOCKS)]
        """A file's lock is held while its timestamps are newer than its cache entry."""

    def of(self, path: bytes, is_in_store: bool = False) -> Content:
        with reading(path) as (descriptor, status):
            status, entry = self._read_entry(descriptor, status)
            if entry:
                return _content(entry.digest, status.st_size, status)
            may_cache = self._can_cache(descriptor, status, status.st_ctime_ns, is_in_store)
            if may_cache:
                # This also keeps the cache from trusting a file that a power cut has corrupted.
                flush(descriptor)
            hashed, size = sha256(), 0
            for block in blocks(descriptor, status.st_size):
                hashed.update(block)
                size += len(block)
            with self._lock_of(status):
                if may_cache and _stamp(os.fstat(descriptor)) == _stamp(status):
                    self._write_entry(status, _CacheEntry(hashed.hexdigest(), status.st_ctime_ns))
            return _content(hashed.hexdigest(), size, status)

    def is_at(self, path: bytes, digest: str, is_in_store: bool = False) -> bool:
        try:
            return self.of(path, is_in_store).digest == digest
        except OSError as error:
            if error.errno in (errno.EMFILE, errno.ENFILE, errno.ENOMEM):
                raise
            return False

    def cached(self, path: bytes) -> str | None:
        with reading(path) as (descriptor, status):
            _, entry = self._read_entry(descriptor, status)
        return entry.digest if entry else None

    def version(self, path: bytes) -> str:
        """Return a string that changes after any write to the file, even a write that was
        undone.
        """
        with reading(path) as (descriptor, status):
            status, entry = self._read_entry(descriptor, status)
        changed_ns = entry.first_ctime_ns if entry else status.st_ctime_ns
        return f"{status.st_dev},{status.st_ino},{changed_ns}"

    def cache_known(self, path: bytes, digest: str, is_in_store: bool = False) -> None:
        """Cache the known digest of a file that was just written and synced.

        Nothing is cached unless any later write is sure to change the file's modification time.
        """
        with suppress(OSError), reading(path) as (descriptor, status):
            if is_acting() and status.st_uid != os.geteuid():
                return  # The user has swapped the new file for a link to somebody else's.
            if self._can_cache(descriptor, status, status.st_mtime_ns, is_in_store):
                self._write_entry(status, _CacheEntry(digest, status.st_ctime_ns))

    @contextmanager
    def keeping_cached(
        self, path: bytes, new_path: bytes | None = None, is_in_store: bool = False
    ) -> Iterator[None]:
        """Keep a file's cache entry valid across a link, unlink or rename, which changes its ctime.

        A file in the store may also get a new modification time. That is not allowed for a user's
        file, because the new time could hide a write.
        """
        before = status_of(path)
        with self._lock_of(before):
            before, entry = self._read_entry(path, before)
            yield
            if entry:
                after = status_of(new_path or path)
                is_same = os.path.samestat(before, after) and before.st_size == after.st_size
                if is_same and (is_in_store or before.st_mtime_ns == after.st_mtime_ns):
                    self._write_entry(after, entry)

    def forget(self, older_than_seconds: float) -> None:
        with suppress(OSError), os.scandir(self._folder) as entries:
            for each in entries:
                if time.time() - each.stat(follow_symlinks=False).st_mtime > older_than_seconds:
                    os.unlink(each.path)

    def _can_cache(
        self, descriptor: int, status: os.stat_result, time_ns: int, is_in_store: bool
    ) -> bool:
        if status.st_size < _CACHED_FROM_BYTES or seconds_until_settled(time_ns):
            return False
        # Nobody writes to the store's files through mmap, so they are safe on tmpfs too.
        return is_in_store or not linux.is_in_memory(descriptor)

    def _entry_path(self, status: os.stat_result) -> bytes:
        return b"%s/%d-%d" % (self._folder, status.st_dev, status.st_ino)

    def _lock_of(self, status: os.stat_result) -> AbstractContextManager[object]:
        is_cached = status.st_size >= _CACHED_FROM_BYTES
        return self._locks[status.st_ino % _LOCKS] if is_cached else nullcontext()

    def _read_entry(
        self, file: int | bytes, status: os.stat_result
    ) -> tuple[os.stat_result, _CacheEntry | None]:
        if status.st_size < _CACHED_FROM_BYTES:
            return status, None
        with self._lock_of(status):
            # Another thread may have linked or renamed the file before this thread got the lock.
            status = os.fstat(file) if isinstance(file, int) else status_of(file)
            with as_agent(), suppress(OSError, ValueError):
                stamp, first_ctime, digest = os.readlink(self._entry_path(status)).split(b" ")
                if stamp == _stamp(status):
                    return status, _CacheEntry(digest.decode(), int(first_ctime))
        return status, None

    def _write_entry(self, status: os.stat_result, entry: _CacheEntry) -> None:
        text = b"%s %d %s" % (_stamp(status), entry.first_ctime_ns, entry.digest.encode())
        # A missing cache entry only costs time.
        with self._lock_of(status), as_agent(), suppress(OSError):
            os.makedirs(self._folder, 0o700, exist_ok=True)
            with suppress(FileNotFoundError):
                os.unlink(self._entry_path(status))
            os.symlink(text, self._entry_path(status))
