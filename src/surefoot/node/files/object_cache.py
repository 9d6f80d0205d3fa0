"""Give a node its objects, from the store itself or from a size-limited local cache.

The *origin* is the remote store that the cache downloads from.
"""

import os
import shutil
import threading
from collections import Counter, OrderedDict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from hashlib import sha256
from typing import Protocol
from weakref import WeakValueDictionary

from surefoot.errors import Unavailable
from surefoot.protocol import link
from surefoot.spec.files import File
from surefoot.spec.limits import LARGE_BYTES
from surefoot.storage.directory_objects import Objects
from surefoot.storage.local import files as local_files
from surefoot.storage.local.account_rights import as_agent
from surefoot.storage.local.digests import BLOCK_BYTES

_SHARE_OF_FREE_DISK = 0.25
_BYTES_PER_FILE = 4096
_UNFINISHED_KEPT_SECONDS = 3600


class RemoteStore(Protocol):
    """The server's store, as used by a node that cannot access the store's files directly."""

    def missing(self, digests: list[str], attempt: int = 0) -> list[str]: ...

    def fetch(self, file: File, offset: int = 0) -> Iterator[bytes]: ...

    def send(
        self, files: Mapping[str, bytes], attempt: int = 0, replaces: bool = False
    ) -> None: ...


class ObjectCache:
    """Downloads objects to this node, and evicts the least recently used ones.

    Call `download` and `lock_for` from worker threads, and the other methods from the event loop.
    """

    def __init__(self, objects: Objects, is_cache: bool, limit_bytes: int | None = None) -> None:
        self.objects = objects
        self.real_digests: dict[str, str] = {}
        """For each file fetched from a URL, its content digest, keyed by its ETag-based digest."""
        self._is_cache = is_cache
        self._locks: WeakValueDictionary[str, threading.Lock] = WeakValueDictionary()
        self._adding_lock = threading.Lock()
        self._pins: Counter[str] = Counter()
        self._sizes: OrderedDict[str, int] = OrderedDict()
        """The size of each cached object. The least recently used objects come first."""
        self._announced: dict[str, str] = {}
        """The digest by which the server knows each large object. A URL's is that of its ETag."""
        self._unwanted: set[str] = set()
        """The objects to evict as soon as no attempt uses them."""
        self._bytes = 0
        self._changes = link.Cached([], [])
        if is_cache:
            os.makedirs(objects.work_directory, 0o700, exist_ok=True)
            objects.drop_unfinished(_UNFINISHED_KEPT_SECONDS)
            found = sorted(objects.listed(), key=lambda each: each[1].st_atime)
            self.note(File("", digest, status.st_size) for digest, status in found)
            room = shutil.disk_usage(objects.work_directory).free + self._bytes
            self._limit_bytes = limit_bytes or int(room * _SHARE_OF_FREE_DISK)

    def lock_for(self, digest: str) -> threading.Lock:
        """Return an object's own lock, so that no download waits for an unrelated one."""
        with self._adding_lock:
            return self._locks.setdefault(digest, threading.Lock())

    def download(self, wanted: File, origin: RemoteStore) -> None:
        """Download an object unless it is already here, and verify its checksum.

        A partial download is kept, so that a later call can resume it.
        """
        digest = wanted.digest
        with self.lock_for(digest), as_agent():
            if self.objects.holds(digest):
                return
            path = self.objects.unfinished(digest)
            with open(path, "a+b") as file:
                hashed = sha256()
                file.seek(0)
                while block := file.read(BLOCK_BYTES):
                    hashed.update(block)
                had = file.tell()
                for block in origin.fetch(wanted, had):
                    hashed.update(block)
                    file.write(block)
            if hashed.hexdigest() == digest:
                self.objects.keep(path, digest)
                return
            os.unlink(path)
        if not had:
            raise local_files.checksum_mismatch("a download", digest, hashed.hexdigest())
        # The bytes kept from an earlier download may be the corrupt part, so start again.
        self.download(wanted, origin)

    def real(self, file: File) -> str:
        return self.real_digests.get(file.digest, file.digest)

    def pin(self, files: Iterable[File]) -> None:
        if self._is_cache:
            self._pins.update(file.digest for file in files)

    def unpin(self, files: Iterable[File]) -> None:
        if self._is_cache:
            self._pins -= Counter(file.digest for file in files)

    def note(self, files: Iterable[File]) -> None:
        """Record that these files are in the cache and have just been used."""
        if self._is_cache:
            for file in files:
                if file.digest and not file.in_place:
                    if (digest := self.real(file)) not in self._sizes:
                        self._sizes[digest] = file.size
                        self._bytes += file.size + _BYTES_PER_FILE
                        if file.size >= LARGE_BYTES:
                            self._announced[digest] = file.digest
                            self._changes.added.append(file.digest)
                    self._sizes.move_to_end(digest)
                    self._unwanted.discard(digest)

    def note_present(self, files: Iterable[File]) -> None:
        """Count what a failed staging has downloaded, so that it can be evicted."""
        self.note(f for f in files if os.path.exists(self.objects.path_of(self.real(f))))

    def give_up(self, digests: Iterable[str]) -> None:
        """Have `evict` remove these objects, however much room there is."""
        self._unwanted.update(digest for digest in digests if digest in self._sizes)

    def evict(self) -> list[bytes]:
        """Shrink the cache to its limit, and return the files that the caller must delete.

        Deleting can be slow, so the files are only renamed here.
        """
        to_delete = self._shrink_to(-1, [d for d in self._unwanted if not self._pins[d]])
        if self._is_cache and self._bytes > self._limit_bytes:
            to_delete += self._shrink_to(self._limit_bytes, self._unused())
        return to_delete

    def make_room(self, lacking_bytes: int, wanted: Iterable[File]) -> list[bytes]:
        """Evict objects to make room for a job, and return the files that the caller must delete.

        Nothing is evicted unless that would free enough space for the job.
        """
        kept = set(map(self.real, wanted))
        unused = [digest for digest in self._unused() if digest not in kept]
        if sum(self._sizes[digest] for digest in unused) < lacking_bytes:
            return []
        return self._shrink_to(self._bytes - lacking_bytes - len(unused) * _BYTES_PER_FILE, unused)

    def _unused(self) -> list[str]:
        pinned = {self.real_digests.get(digest, digest) for digest in self._pins}
        return [digest for digest in self._sizes if digest not in pinned]

    def _shrink_to(self, most_bytes: int, unused: list[str]) -> list[bytes]:
        to_delete = []
        for digest in unused:
            if self._bytes <= most_bytes:
                break
            self._bytes -= (size := self._sizes.pop(digest)) + _BYTES_PER_FILE
            self._unwanted.discard(digest)
            if size >= LARGE_BYTES:
                self._changes.dropped.append(self._announced.pop(digest))
            with suppress(OSError):
                to_delete.append(self.objects.unfinished(f"{digest}-evicted"))
                os.rename(self.objects.path_of(digest), to_delete[-1])
        return to_delete

    def take_changes(self, from_the_start: bool = False) -> link.Cached | None:
        if from_the_start:
            self._changes = link.Cached(list(self._announced.values()), [])
        if not self._changes.added and not self._changes.dropped:
            return None
        changes, self._changes = self._changes, link.Cached([], [])
        return changes


class CachedSource:
    """Lets publishing use a node's cache and its origin as if they were a local store."""

    def __init__(self, object_cache: ObjectCache, origin: RemoteStore, digests: list[str]) -> None:
        self._object_cache = object_cache
        self._origin = origin
        self._missing = set(origin.missing(digests))
        self.fetched: list[File] = []

    def holds(self, digest: str) -> bool:
        return digest not in self._missing

    def can_restore(self, digest: str) -> bool:
        """Return whether the origin has an object whose digest was passed to the constructor."""
        return digest not in self._missing

    def fetch(self, file: File) -> bytes:
        try:
            self._object_cache.download(file, self._origin)
        except ConnectionError as error:
            raise Unavailable(
                error.strerror
            ) from error  # An OSError would be mistaken for a problem with the user's disk.
        self.fetched.append(file)
        return self._object_cache.objects.path_of(file.digest)

    def copy_out(self, file: File, target: bytes) -> None:
        self.fetch(file)
        self._object_cache.objects.copy_out(file, target)

    def link_out(self, file: File, target: bytes, final: bytes) -> None:
        self.copy_out(file, target)

    def is_link_to(self, digest: str, path: bytes) -> bool:
        return False

    def remove_link(self, digest: str, path: bytes, final: bytes) -> None:
        os.unlink(path)
