"""Decide how an object is sent to the store's bucket, and what to check before accepting it.

An object's name is the SHA-256 of its bytes, and a project gains access to an object by uploading
it. So a user must not be able to store other bytes under that name, or to claim bytes that they do
not have. A bucket verifies each part against a checksum. That proves the name only if the checksum
is SHA-256 and there is a single part, because the checksums of several parts do not give the
checksum of the whole.

Admins and nodes are *trusted* to have compared their parts with the whole file. Even they cannot
replace a stored object without proof, because other projects may depend on that object.
"""

from enum import Enum, auto
from typing import NamedTuple

from surefoot.protocol.direct_transfers import BucketAbilities, DirectUpload

PART_BYTES = 32 << 20


class UploadPlan(NamedTuple):
    """How to send one object."""

    part_bytes: int
    is_staged: bool
    """True if the object first gets a temporary name."""


class Acceptance(Enum):
    """What the server does with an upload whose parts have all arrived."""

    ACCEPT = auto()
    READ_BACK = auto()
    """The server reads the staged object, and accepts it if it matches its digest."""
    DISCARD = auto()
    """Somebody else has stored the object meanwhile, and their copy stays."""


def plan(size: int, bucket: BucketAbilities, is_trusted: bool, is_stored: bool) -> UploadPlan:
    needs_proof = is_stored or not is_trusted
    largest_single_part = bucket.max_part_bytes if needs_proof else PART_BYTES
    if _can_prove(bucket) and size <= largest_single_part:
        return UploadPlan(size, is_staged=False)
    part_bytes = max(min(size, PART_BYTES), -(-size // bucket.max_parts))
    return UploadPlan(part_bytes, is_staged=needs_proof or not bucket.hides_parts)


def is_permitted(upload: DirectUpload, bucket: BucketAbilities, is_trusted: bool) -> bool:
    """Say whether `plan` could have given this upload to this sender."""
    plans = (plan(upload.size, bucket, is_trusted, is_stored) for is_stored in (False, True))
    claimed = UploadPlan(upload.part_bytes, upload.staging is not None)
    return upload.checksum == bucket.checksum and claimed in plans


def is_proven_by_bucket(upload: DirectUpload, bucket: BucketAbilities) -> bool:
    """Say whether the bucket can verify the upload against its digest.

    The signature of the only part must then hold that digest as the part's checksum.
    """
    return _can_prove(bucket) and upload.parts == 1


def acceptance(
    upload: DirectUpload, bucket: BucketAbilities, is_trusted: bool, is_stored: bool
) -> Acceptance:
    """Decide on an upload that `is_permitted` allows."""
    if is_proven_by_bucket(upload, bucket) or (is_trusted and not is_stored):
        return Acceptance.ACCEPT
    return Acceptance.READ_BACK if upload.staging else Acceptance.DISCARD


def _can_prove(bucket: BucketAbilities) -> bool:
    return bucket.checksum == "sha256" and bucket.hides_parts
