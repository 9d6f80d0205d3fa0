"""Read, write and publish to `s3`, `gs` and `az` URLs.

Publishing overwrites or deletes an object only if Surefoot published those bytes at that same key,
and the store still has them. Any other object is copied aside first. The checksum that Surefoot
puts in an object's metadata is not enough to decide this, because a copy made inside the bucket
keeps the metadata.
"""

import errno
from collections.abc import Callable, Iterator, Sequence
from itertools import count
from typing import IO

from surefoot.errors import Unavailable
from surefoot.protocol.link import Publication, PublicationResult
from surefoot.spec import paths, urls
from surefoot.spec.files import File
from surefoot.spec.text import quoted
from surefoot.storage.backends.buckets.bucket import (
    PIECE_BYTES,
    Bucket,
    ObjectInfo,
    folder_of_marker,
    says_it_is_a_folder,
)
from surefoot.storage.backends.buckets.globbing import matching_keys
from surefoot.storage.backends.buckets.recent import open_bucket
from surefoot.storage.interface import PathOf, Storage, StorageEntry
from surefoot.storage.local.files import Damaged

_DIGEST_ATTRIBUTE = "surefoot-sha256"
_MAX_TRIES = 3


class BucketStorage(Storage):
    """The `Storage` for the URLs of buckets."""

    def stat(self, url: str) -> StorageEntry | None:
        bucket, key = self._locate(url)
        meta = bucket.describe(key) if key and not key.endswith("/") else None
        if meta is None or says_it_is_a_folder(meta):
            return None
        return StorageEntry(url, meta.size, meta.etag)

    def read(self, file: StorageEntry) -> Iterator[bytes]:
        bucket, key = self._locate(file.url)
        return bucket.read(ObjectInfo(key, file.size_bytes, file.version or ""))

    def list_directory(self, url: str) -> list[StorageEntry]:
        bucket, key = self._locate(url)
        entries: dict[str, StorageEntry] = {}
        for meta in bucket.list_tree(key):
            entry = _as_entry(bucket, meta)
            entries[entry.url] = entry
        if not entries:
            return []  # A bucket has no real directories, so a prefix with no objects is not one.
        top = url.rstrip("/")
        below = (entry for name, entry in entries.items() if name not in (top, f"{top}/"))
        return [StorageEntry(url, is_directory=True), *_without_clashes(list(below), top)]

    def glob(self, pattern: str) -> list[str]:
        bucket, key_pattern = self._locate(pattern)
        return [f"{bucket.name}/{key}" for key in matching_keys(bucket, key_pattern)]

    def write(self, url: str, data: IO[bytes], size_bytes: int) -> None:
        bucket, key = self._locate(url)
        bucket.write(key, data, size_bytes)

    def publish(
        self,
        publications: Sequence[Publication],
        path_of: PathOf,
        can_restore: Callable[[str], bool],
    ) -> list[PublicationResult]:
        outcomes = [PublicationResult(each.id) for each in publications]
        for publication, outcome in zip(publications, outcomes, strict=True):
            try:
                bucket = open_bucket(publication.root, self._variables)
                _BucketPublisher(bucket, publication, outcome, can_restore).run(path_of)
            except (OSError, Unavailable) as error:
                cause = getattr(error, "strerror", None) or error
                outcome.error = f"cannot write to {quoted(publication.root, 300)}: {cause}"
        return outcomes

    def _locate(self, url: str) -> tuple[Bucket, str]:
        return open_bucket(url, self._variables), urls.split_bucket(url)[1]


def _as_entry(bucket: Bucket, meta: ObjectInfo) -> StorageEntry:
    if meta.is_folder:
        return StorageEntry(f"{bucket.name}/{folder_of_marker(meta.key)}", is_directory=True)
    return StorageEntry(f"{bucket.name}/{meta.key}", meta.size, meta.etag)


def _without_clashes(entries: list[StorageEntry], top: str) -> Iterator[StorageEntry]:
    """Treat an empty object as a marker if other objects are below it, and refuse any other."""
    folders: set[str] = set()
    for entry in entries:
        folder = entry.url
        while len(folder := folder.rpartition("/")[0]) > len(top) and folder not in folders:
            folders.add(folder)
    for entry in entries:
        if entry.url not in folders:
            yield entry
        elif entry.size_bytes:
            cause = (
                f"{quoted(entry.url, 300)} is both a file and a folder, which a disk cannot hold"
            )
            raise OSError(errno.EINVAL, cause)


class _BucketPublisher:
    def __init__(
        self,
        bucket: Bucket,
        publication: Publication,
        outcome: PublicationResult,
        can_restore: Callable[[str], bool],
    ) -> None:
        self._bucket = bucket
        self._publication = publication
        self._outcome = outcome
        self._can_restore = can_restore
        self._prefix = urls.split_bucket(publication.root)[1]
        self._wanted = {file.path: file for file in publication.files if file.digest}
        self._earlier = {file.path: file for file in publication.earlier if file.digest}

    def run(self, path_of: PathOf) -> None:
        written: set[str] = set()
        # A bucket dates each object when it is written, so write the oldest file first. An index
        # then comes after its data.
        for file in sorted(self._wanted.values(), key=lambda each: each.modified_ns):
            found = self._describe(file.path)
            if found and self._holds(found, file) and file.side_of not in written:
                self._outcome.etags[file.path] = found.etag
            elif found or not self._publication.may_lack(file):
                try:
                    source = path_of(file)
                except Damaged:
                    self._outcome.damaged.append(file)
                    return
                with open(source, "rb") as data:
                    self._outcome.etags[file.path] = self._write(file, data)
                written.add(file.path)
        for output in self._publication.outputs:
            if any(paths.is_within(path, output) for path in written):
                self._outcome.written.append(output)
            for path in self._paths_at(output):
                if path not in self._wanted and self._copy_aside_if_needed(path):
                    self._bucket.delete(self._prefix + path)

    def _paths_at(self, output: str) -> list[str]:
        if not output.endswith("/"):
            return [output]
        # The markers of folders stay, because they hold nothing and Surefoot did not make them.
        return [
            meta.key[len(self._prefix) :]
            for meta in self._bucket.list_tree(self._prefix + output, self._is_left_over)
            if not meta.is_folder
        ]

    def _is_left_over(self, key: str) -> bool:
        return key.startswith(self._prefix) and key[len(self._prefix) :] not in self._wanted

    def _describe(self, path: str) -> ObjectInfo | None:
        return self._bucket.describe(self._prefix + path)

    def _holds(self, found: ObjectInfo, file: File) -> bool:
        """Return whether an object has the contents of `file`.

        The ETag is checked too, because some tools keep an object's metadata when they change its
        bytes, but no tool keeps its ETag.
        """
        if (found.attributes.get(_DIGEST_ATTRIBUTE), found.size) != (file.digest, file.size):
            return False
        earlier = self._earlier.get(file.path)
        return not earlier or earlier.digest != file.digest or earlier.etag in (None, found.etag)

    def _write(self, file: File, data: IO[bytes]) -> str:
        """Upload a file, and return its new ETag.

        The existing object is checked as late as possible, so that a user's recent write is
        noticed.
        """
        key, mark = self._prefix + file.path, {_DIGEST_ATTRIBUTE: file.digest}
        if file.size > PIECE_BYTES:
            self._bucket.write_in_parts(key, self._pieces(file, data), file.size, **mark)
            written = self._bucket.head(key)
            return written.etag if written else ""
        content = data.read()
        for _ in range(_MAX_TRIES):
            if etag := self._bucket.replace(
                key, self._copy_aside_if_needed(file.path), content, **mark
            ):
                return etag
        raise OSError(errno.EBUSY, f"another program keeps changing {quoted(file.path, 300)}")

    def _pieces(self, file: File, data: IO[bytes]) -> Iterator[bytes]:
        while piece := data.read(PIECE_BYTES):
            yield piece
        # A multipart upload replaces the object only at its end, so check the old object now.
        self._copy_aside_if_needed(file.path)

    def _copy_aside_if_needed(self, path: str) -> ObjectInfo | None:
        """Copy an object aside unless it may be destroyed. Return the object that was checked."""
        found = self._describe(path)
        wanted, earlier = self._wanted.get(path), self._earlier.get(path)
        if found is None or (wanted and self._holds(found, wanted)):
            return found
        if not (earlier and self._holds(found, earlier) and self._can_restore(earlier.digest)):
            kept = self._unused_backup_path(path)
            self._bucket.copy(found.key, self._prefix + kept)
            self._outcome.moved_aside.append((path, self._publication.root + kept))
        return found

    def _unused_backup_path(self, path: str) -> str:
        folder = (
            f"{paths.RESERVED_FOLDER}/replaced/{self._publication.batch}-{self._publication.id}"
        )
        places = (f"{folder}.{n}/{path}" if n else f"{folder}/{path}" for n in count())
        return next(place for place in places if not self._bucket.head(self._prefix + place))
