"""API requests and replies for transfers that go straight to or from the store's bucket."""

from typing import Annotated, Literal, NamedTuple

import msgspec
from msgspec import Meta

from surefoot.spec.files import DIGEST

Checksum = Literal["sha256", "md5"]
_Digest = Annotated[str, Meta(pattern=f"^{DIGEST}$", max_length=64)]
_Size = Annotated[int, Meta(ge=1, le=1 << 53)]


class BucketAbilities(NamedTuple):
    """What a bucket's service can do for an upload that is sent to signed URLs."""

    checksum: Checksum
    """The checksum with which the service verifies each part."""
    max_parts: int
    max_part_bytes: int
    hides_parts: bool
    """True if a signed URL cannot create or change an object, because only the server can join the
    parts.
    """


class SignedRequest(msgspec.Struct):
    """A request that the bucket accepts from anyone, for a short time."""

    url: str
    headers: dict[str, str] = {}

    def __repr__(self) -> str:
        return "SignedRequest(...)"  # The URL must never reach a log.


class NewUpload(msgspec.Struct, forbid_unknown_fields=True):
    """The object that a caller wants to send to the bucket."""

    digest: _Digest
    size: _Size


class DirectUpload(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """An upload that has begun.

    The sender repeats this in each later request, so the upload outlives a restart of the server.
    The server therefore trusts none of it.
    """

    digest: _Digest
    size: _Size
    part_bytes: _Size
    checksum: Checksum
    id: Annotated[str, Meta(pattern=r"^[!-~]+$", max_length=2048)]
    staging: Annotated[str, Meta(pattern="^[0-9a-f]{32}$", max_length=32)] | None
    """The random name under which the object waits to be accepted, if it needs one."""

    @property
    def parts(self) -> int:
        return -(-self.size // self.part_bytes)

    def size_of(self, part: int) -> int:
        """Return the size of a part. Parts are numbered from 1."""
        return min(self.part_bytes, self.size - (part - 1) * self.part_bytes)


class UploadPart(msgspec.Struct, forbid_unknown_fields=True):
    """A request for the URL to which one part can be sent."""

    upload: DirectUpload
    number: _Size
    checksum: Annotated[str, Meta(pattern="^([0-9a-f]{32}){1,2}$", max_length=64)]


class UploadOffer(msgspec.Struct):
    """The reply to `NewUpload`. It has no upload if the object must go through the server."""

    upload: DirectUpload | None


class DownloadOffer(msgspec.Struct):
    """Where to fetch an object. It has no request if the object must come through the server."""

    request: SignedRequest | None
