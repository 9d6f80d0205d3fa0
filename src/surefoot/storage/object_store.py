"""The interface of a server's permanent object store, and its implementation on a bucket.

`Objects`, in `directory_objects.py`, is the implementation on a directory.
"""

import os
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from hashlib import sha256
from typing import Protocol

from surefoot.spec import urls
from surefoot.spec.files import File
from surefoot.spec.limits import MAX_COPIED_BYTES
from surefoot.storage.backends.buckets.bucket import Bucket
from surefoot.storage.local.files import Damaged
from surefoot.storage.parallel import for_each

_REQUESTS_AT_ONCE = 16


class ObjectStore(Protocol):
    """Permanent storage for files, which are named by their SHA-256 digests."""

    def place_of(self, digest: str) -> str: ...

    def missing(self, digests: list[str]) -> list[str]: ...

    def read(self, digest: str, offset: int = 0) -> Iterator[bytes]:
        """Read an object, or raise `Damaged` at once if it is missing.

        The caller must verify the checksum.
        """

    def write(self, objects: Iterable[bytes]) -> list[str]: ...

    def keep(self, path: bytes, digest: str) -> None:
        """Move a verified file into the store. Afterwards it is durable, and gone from `path`."""

    def inventory(self) -> Iterator[tuple[str, int, float]]:
        """List every object in order of digest, with its size and the time when it was stored."""

    def remove(self, digests: list[str]) -> None: ...


class BucketObjectStore:
    """An object store in a bucket.

    It checks only that an object exists, so corruption is found only when the object is read.
    """

    def __init__(self, bucket: Bucket, url: str) -> None:
        self.bucket = bucket
        self.prefix = urls.split_bucket(url)[1]

    def key_of(self, digest: str) -> str:
        return f"{self.prefix}objects/{digest[:2]}/{digest}"

    def place_of(self, digest: str) -> str:
        return f"{self.bucket.name}/{self.key_of(digest)}"

    def missing(self, digests: list[str], attempt: int = 0) -> list[str]:
        with ThreadPoolExecutor(_REQUESTS_AT_ONCE) as threads:
            found = threads.map(self.bucket.head, map(self.key_of, digests))
            return [digest for digest, meta in zip(digests, found, strict=True) if not meta]

    def read(self, digest: str, offset: int = 0) -> Iterator[bytes]:
        if meta := self.bucket.head(self.key_of(digest)):
            return self.bucket.read(meta._replace(etag=""), offset)
        raise Damaged(f"{self.place_of(digest)} is missing")

    def fetch(self, file: File, offset: int = 0) -> Iterator[bytes]:
        return self.read(file.digest, offset)

    def write(self, objects: Iterable[bytes]) -> list[str]:
        digests = []

        def named() -> Iterator[tuple[str, bytes]]:
            for data in objects:
                digests.append(sha256(data).hexdigest())
                yield self.key_of(digests[-1]), data

        for_each(lambda each: self.bucket.write(*each, len(each[1])), named(), _REQUESTS_AT_ONCE)
        return digests

    def keep(self, path: bytes, digest: str) -> None:
        self.send({digest: path}, replaces=True)
        os.unlink(path)

    def inventory(self) -> Iterator[tuple[str, int, float]]:
        for meta in self.bucket.list_objects(f"{self.prefix}objects"):
            if meta.key == self.key_of(digest := meta.key[-64:]):
                yield digest, meta.size, meta.written_at

    def remove(self, digests: list[str]) -> None:
        with ThreadPoolExecutor(_REQUESTS_AT_ONCE) as threads:
            list(threads.map(self.bucket.delete, map(self.key_of, digests)))

    def ledgers(self) -> list[str]:
        return [
            f"{self.bucket.name}/{m.key}" for m in self.bucket.list_objects(f"{self.prefix}ledgers")
        ]

    def sign(self, ledger: str) -> None:
        self.bucket.write(f"{self.prefix}ledgers/{ledger}", b"", 0)

    def send(self, files: Mapping[str, bytes], attempt: int = 0, replaces: bool = False) -> None:
        """Upload the files that the bucket lacks, or all of the files if `replaces` is set.

        With `missing` and `fetch`, this lets the server's own node use the bucket as its
        `RemoteStore`.
        """

        def upload(digest: str) -> None:
            with open(files[digest], "rb") as file:
                self.bucket.write(self.key_of(digest), file, os.fstat(file.fileno()).st_size)

        wanted = set(files if replaces else self.missing(list(files)))
        small = {digest for digest in wanted if os.path.getsize(files[digest]) <= MAX_COPIED_BYTES}
        for_each(upload, small, _REQUESTS_AT_ONCE)
        for digest in wanted - small:
            upload(digest)
