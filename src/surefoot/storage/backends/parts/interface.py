"""The steps of an upload to signed URLs, as any service can do them: with one signed PUT."""

from base64 import b64encode
from collections.abc import Iterator
from typing import Literal, NamedTuple

from surefoot.protocol.direct_transfers import (
    BucketAbilities,
    Checksum,
    DirectUpload,
    SignedRequest,
)
from surefoot.storage.backends.buckets.bucket import Bucket

Method = Literal["GET", "HEAD", "PUT"]
URL_SECONDS = 15 * 60
"""How long a signed URL is valid. A request that has started in that time may take longer."""


class UnfinishedUpload(NamedTuple):
    """An upload that has been neither joined nor aborted."""

    key: str
    id: str
    begun_at: float


class Parts:
    """Receives each object as one part.

    Google Cloud Storage uses this class as it is, because obstore cannot sign parts there.

    Every failure is an `OSError`, which is a `ConnectionError` if trying again later may work.
    """

    def __init__(self, bucket: Bucket) -> None:
        self._bucket = bucket

    def signed_url(self, method: Method, key: str) -> str:
        return self._bucket.signed_url(method, key, URL_SECONDS)

    def find_abilities(self, unused_key: str) -> BucketAbilities:
        return BucketAbilities("md5", max_parts=1, max_part_bytes=5 << 40, hides_parts=False)

    def begin(self, key: str, checksum: Checksum) -> str:
        """Return the service's id for a new upload."""
        return "none"

    def sign(self, key: str, upload: DirectUpload, number: int, checksum: bytes) -> SignedRequest:
        return SignedRequest(self.signed_url("PUT", key), {"Content-MD5": base64(checksum)})

    def join(self, key: str, upload: DirectUpload) -> None:
        """Make the object from the parts that have arrived."""

    def copy(self, key: str, to: str, size: int) -> None:
        """Copy an object inside the bucket, without downloading it."""
        self._bucket.copy(key, to)

    def abort(self, key: str, upload_id: str) -> None:
        """Delete the parts of an upload that have not been joined."""

    def unfinished(self, prefix: str) -> Iterator[UnfinishedUpload]:
        """List the uploads below a prefix whose parts stay until they are aborted."""
        return iter(())


def base64(data: bytes) -> str:
    return b64encode(data).decode()
