"""Check that a server's credentials allow everything that its store needs."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress

from surefoot.errors import Unavailable
from surefoot.spec import urls
from surefoot.storage.backends.buckets.bucket import Bucket
from surefoot.storage.backends.buckets.failures import Forbidden

_MARKER = "surefoot"
_AZURE_ROLE = "the role Storage Blob Data Contributor"
_RIGHTS = {
    "write to": {"s3": "s3:PutObject", "gs": "roles/storage.objectUser", "az": _AZURE_ROLE},
    "read": {"s3": "s3:GetObject", "gs": "storage.objects.get", "az": _AZURE_ROLE},
    "list": {"s3": "s3:ListBucket", "gs": "storage.objects.list", "az": _AZURE_ROLE},
    "find missing files in": {"s3": "s3:ListBucket, with no condition on the prefix,"},
    "delete from": {"s3": "s3:DeleteObject", "gs": "storage.objects.delete", "az": _AZURE_ROLE},
}


def open_for_store(url: str, variables: Mapping[str, str]) -> Bucket:
    """Open a store's bucket, or raise `Unavailable` if a server could not work with it."""
    with _needing("write to", url, None):
        bucket = Bucket(url, variables, may_use_role=True)
    _check_essentials(bucket, url, urls.split_bucket(url)[1] + _MARKER)
    return bucket


def check_all_rights(url: str, bucket: Bucket | None) -> Bucket:
    """Try each kind of request, with an object that is deleted again. Only `gc` needs deletion.

    Without `bucket`, use the credentials that a server would find if this process started it.
    """
    if bucket is None:
        with _needing("write to", url, None):
            bucket = Bucket(url, os.environ, may_use_role=True)
    key = f"{urls.split_bucket(url)[1]}{_MARKER}-check-{os.urandom(8).hex()}"
    try:
        _check_essentials(bucket, url, key)
    except Unavailable:
        with suppress(OSError):
            bucket.delete(key)
        raise
    with _needing("delete from", url, bucket):
        bucket.delete(key)
    return bucket


def _check_essentials(bucket: Bucket, url: str, key: str) -> None:
    with _needing("write to", url, bucket):
        bucket.write(key, b"", 0)
    with _needing("read", url, bucket):
        bucket.head(key)
    with _needing("list", url, bucket):
        next(bucket.list_objects(f"{key}-absent"), None)
    with _needing("find missing files in", url, bucket):
        bucket.head(f"{key}-absent")


@contextmanager
def _needing(doing: str, url: str, bucket: Bucket | None) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        cause = str(error.strerror)
        right = bucket and _RIGHTS[doing].get(bucket.scheme)
        if isinstance(error, Forbidden) and right:
            cause = f"{cause.partition('. Next: ')[0]}. Next: check that those credentials are "
            cause += f"valid, and that they have {right} for this bucket"
        raise Unavailable(f"cannot {doing} the store {url}: {cause}.") from None
