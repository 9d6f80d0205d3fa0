"""Receive an object in parts that somebody else sends to signed URLs, on each kind of bucket."""

from surefoot.storage.backends.buckets.bucket import Bucket
from surefoot.storage.backends.parts.azure import AzureParts
from surefoot.storage.backends.parts.interface import Parts
from surefoot.storage.backends.parts.s3 import S3Parts


def parts_for(bucket: Bucket) -> Parts:
    return {"s3": S3Parts, "az": AzureParts}.get(bucket.scheme, Parts)(bucket)
