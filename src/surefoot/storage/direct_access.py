"""Sign URLs for the objects of a store in a bucket, and turn uploaded parts into objects.

`core/files/direct_uploads.py` decides how an upload is sent and checked. This module carries that
out, and `backends/parts/` has what differs between services. Every method may wait on the
network, and every failure is an `OSError`.
"""

import errno
import os
import time
from hashlib import sha256

from surefoot.protocol.direct_transfers import (
    BucketAbilities,
    DirectUpload,
    NewUpload,
    SignedRequest,
)
from surefoot.storage.backends.parts import parts_for
from surefoot.storage.object_store import BucketObjectStore


class DirectAccess:
    """What the server does for those who transfer objects directly."""

    def __init__(self, objects: BucketObjectStore) -> None:
        self._objects = objects
        self._bucket = objects.bucket
        self._staging = f"{objects.prefix}arriving/"
        self._parts = parts_for(self._bucket)
        self._abilities: BucketAbilities | None = None

    def abilities(self) -> BucketAbilities:
        if self._abilities is None:
            self._abilities = self._parts.find_abilities(self._staging + _random_name())
        return self._abilities

    def is_stored(self, digest: str) -> bool:
        return self._bucket.head(self._objects.key_of(digest)) is not None

    def sign_download(self, digest: str) -> SignedRequest:
        return SignedRequest(self._parts.signed_url("GET", self._objects.key_of(digest)))

    def begin(self, new: NewUpload, part_bytes: int, is_staged: bool) -> DirectUpload:
        staging, checksum = _random_name() if is_staged else None, self.abilities().checksum
        upload_id = self._parts.begin(self._key(new.digest, staging), checksum)
        return DirectUpload(new.digest, new.size, part_bytes, checksum, upload_id, staging)

    def sign_part(self, upload: DirectUpload, number: int, checksum: str) -> SignedRequest:
        key = self._key(upload.digest, upload.staging)
        return self._parts.sign(key, upload, number, bytes.fromhex(checksum))

    def accept(self, upload: DirectUpload, reads_back: bool) -> None:
        """Join an upload's parts, and store the result under its digest."""
        key = self._key(upload.digest, upload.staging)
        self._parts.join(key, upload)
        if upload.staging:
            self._move_into_store(key, upload, reads_back)
        self._check(self._objects.key_of(upload.digest), upload, reads_back=False)

    def _move_into_store(self, staged: str, upload: DirectUpload, reads_back: bool) -> None:
        source = staged
        if reads_back and not self.abilities().hides_parts:
            # The sender's URL could still change the staged object after it has been read.
            source = self._staging + _random_name()
            self._parts.copy(staged, source, upload.size)
        try:
            self._check(source, upload, reads_back)
            self._parts.copy(source, self._objects.key_of(upload.digest), upload.size)
        finally:
            if source != staged:
                self._bucket.delete(source)
        self._bucket.delete(staged)

    def _check(self, key: str, upload: DirectUpload, reads_back: bool) -> None:
        found = self._bucket.head(key)
        if found is None or found.size != upload.size:
            size = found.size if found else 0
            raise OSError(errno.EIO, f"the bucket has {size:,} of {upload.size:,} bytes")
        if reads_back:
            hashed = sha256()
            for block in self._bucket.read(found):
                hashed.update(block)
            if (got := hashed.hexdigest()) != upload.digest:
                raise OSError(errno.EIO, f"checksum mismatch: expected {upload.digest}, got {got}")

    def abort(self, upload: DirectUpload) -> None:
        key = self._key(upload.digest, upload.staging)
        self._parts.abort(key, upload.id)
        if upload.staging:
            self._bucket.delete(key)

    def drop_unfinished(self, older_than_seconds: float) -> None:
        """Delete what senders have left behind. The bucket's owner would go on paying for it."""
        before = time.time() - older_than_seconds
        for found in self._bucket.list_objects(self._staging):
            if found.written_at < before:
                self._bucket.delete(found.key)
        own = (self._staging, f"{self._objects.prefix}objects/")
        for upload in self._parts.unfinished(self._objects.prefix):
            if upload.begun_at < before and upload.key.startswith(own):
                self._parts.abort(upload.key, upload.id)

    def _key(self, digest: str, staging: str | None) -> str:
        return self._staging + staging if staging else self._objects.key_of(digest)


def _random_name() -> str:
    return os.urandom(16).hex()
