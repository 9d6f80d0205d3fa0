import pytest
from hypothesis import given
from hypothesis import strategies as st

from surefoot.core.files import direct_uploads as rules
from surefoot.core.files.direct_uploads import PART_BYTES, Acceptance
from surefoot.protocol.direct_transfers import BucketAbilities, DirectUpload

S3 = BucketAbilities("sha256", 10_000, 5 << 30, hides_parts=True)
OLD_S3 = S3._replace(checksum="md5")
AZURE = BucketAbilities("md5", 50_000, 4000 << 20, hides_parts=False)
GCS = BucketAbilities("md5", 1, 5 << 40, hides_parts=False)
BUCKETS = st.sampled_from([S3, OLD_S3, AZURE, GCS])
SIZES = st.sampled_from([1, PART_BYTES, PART_BYTES + 1, 5 << 30, (5 << 30) + 1]) | st.integers(
    1, 5 << 40
)


def upload_of(size, bucket, part_bytes, is_staged):
    return DirectUpload("d", size, part_bytes, bucket.checksum, "id", "x" if is_staged else None)


@pytest.mark.parametrize(
    ("size", "is_trusted", "is_stored", "parts", "verdict"),
    [
        (PART_BYTES, True, False, 1, Acceptance.ACCEPT),
        (PART_BYTES + 1, True, False, 2, Acceptance.ACCEPT),
        (PART_BYTES + 1, True, True, 1, Acceptance.ACCEPT),
        (5 << 30, False, False, 1, Acceptance.ACCEPT),
        ((5 << 30) + 1, False, False, 161, Acceptance.READ_BACK),
        ((5 << 30) + 1, True, True, 161, Acceptance.READ_BACK),
        (1 << 40, True, False, 10_000, Acceptance.ACCEPT),
    ],
)
def test_on_s3_the_server_reads_back_only_what_nothing_else_can_prove(
    size, is_trusted, is_stored, parts, verdict
):
    upload = upload_of(size, S3, *rules.plan(size, S3, is_trusted, is_stored))
    assert (upload.parts, rules.acceptance(upload, S3, is_trusted, is_stored)) == (parts, verdict)


@given(SIZES, BUCKETS, st.booleans(), st.booleans())
def test_every_plan_fits_its_service_and_is_permitted(size, bucket, is_trusted, is_stored):
    upload = upload_of(size, bucket, *rules.plan(size, bucket, is_trusted, is_stored))
    assert upload.parts <= bucket.max_parts and upload.part_bytes <= bucket.max_part_bytes
    assert (upload.parts - 1) * upload.part_bytes + upload.size_of(upload.parts) == size
    assert upload.staging or bucket.hides_parts
    assert rules.is_permitted(upload, bucket, is_trusted)


@given(SIZES, BUCKETS, st.booleans(), st.booleans(), st.booleans())
def test_only_proof_lets_a_user_store_an_object_or_anybody_replace_one(
    size, bucket, is_trusted, was_stored, is_stored
):
    """The sender claims the plan of a node, and the object may appear during the upload."""
    upload = upload_of(size, bucket, *rules.plan(size, bucket, True, was_stored))
    if rules.is_permitted(upload, bucket, is_trusted):
        verdict = rules.acceptance(upload, bucket, is_trusted, is_stored)
        if verdict is Acceptance.ACCEPT and (is_stored or not is_trusted):
            assert (bucket.checksum, upload.parts) == ("sha256", 1)
        if verdict is Acceptance.DISCARD:
            assert is_trusted and is_stored
    else:
        assert not is_trusted
