"""Receive an object as an S3 multipart upload. This uses botocore, since obstore cannot sign parts.

Each signature covers the part's size and checksum, so its URL accepts only those bytes. Even a
single part is sent in this way. The object then appears only when the server accepts it, and the
server learns that this sender really had the bytes.
"""

import errno
import hashlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from surefoot.errors import Unavailable
from surefoot.protocol.direct_transfers import (
    BucketAbilities,
    Checksum,
    DirectUpload,
    SignedRequest,
)
from surefoot.storage.backends.buckets.bucket import Bucket
from surefoot.storage.backends.buckets.s3 import S3
from surefoot.storage.backends.parts.interface import (
    URL_SECONDS,
    Method,
    Parts,
    UnfinishedUpload,
    base64,
)
from surefoot.storage.signed_requests import RequestRefused, reply_to

_MAX_PARTS = 10_000
_MAX_PART_BYTES = 5 << 30
_COPIED_PART_BYTES = 512 << 20
_CHECKSUM_NAMES = {
    "sha256": ("ChecksumSHA256", "x-amz-checksum-sha256"),
    "md5": ("ContentMD5", "Content-MD5"),
}
"""Each kind of checksum as a parameter of botocore, and as a header."""


class S3Parts(Parts):
    """Uploads to S3 and to the services that imitate it."""

    def __init__(self, bucket: Bucket) -> None:
        super().__init__(bucket)
        assert isinstance(bucket.service, S3)
        self._service = service = bucket.service
        payer = {"RequestPayer": "requester"} if service.requester_pays else {}
        self._in_every_call = {"Bucket": service.bucket, **payer}

    def signed_url(self, method: Method, key: str) -> str:
        self._refuse_customer_key()
        return super().signed_url(method, key)

    def _refuse_customer_key(self) -> None:
        if self._service.has_customer_key:
            cause = "every node and client would need the key in AWS_SSE_CUSTOMER_KEY_BASE64"
            raise OSError(errno.ENOTSUP, cause)

    def find_abilities(self, unused_key: str) -> BucketAbilities:
        """Try each kind of checksum, because some services accept a checksum and ignore it."""
        self._refuse_customer_key()
        with suppress(_Refused, RequestRefused):
            if self._verifies(unused_key, "sha256"):
                return BucketAbilities("sha256", _MAX_PARTS, _MAX_PART_BYTES, hides_parts=True)
        if self._verifies(unused_key, "md5"):
            return BucketAbilities("md5", _MAX_PARTS, _MAX_PART_BYTES, hides_parts=True)
        raise OSError(errno.ENOTSUP, "the service does not verify the checksums of uploads")

    def _verifies(self, key: str, checksum: Checksum) -> bool:
        right, wrong = b"right", b"wrong"
        upload = DirectUpload("", len(right), len(right), checksum, self.begin(key, checksum), None)
        hashed = hashlib.new(checksum, right, usedforsecurity=False)
        try:
            request = self.sign(key, upload, 1, hashed.digest())
            _send(request, right)
            self._arrived(key, upload)
            try:
                _send(request, wrong)
            except RequestRefused as refusal:
                return refusal.status == 400
            return False
        finally:
            self.abort(key, upload.id)

    def begin(self, key: str, checksum: Checksum) -> str:
        algorithm = {"ChecksumAlgorithm": "SHA256"} if checksum == "sha256" else {}
        options = algorithm | self._service.encryption
        return str(self._call("create_multipart_upload", Key=key, **options)["UploadId"])

    def sign(self, key: str, upload: DirectUpload, number: int, checksum: bytes) -> SignedRequest:
        parameter, header = _CHECKSUM_NAMES[upload.checksum]
        parameters = {
            **self._in_every_call,
            "Key": key,
            "UploadId": upload.id,
            "PartNumber": number,
            "ContentLength": upload.size_of(number),
            parameter: base64(checksum),
        }
        with self._client() as client:
            url = client.generate_presigned_url("upload_part", parameters, URL_SECONDS)
        payer = {"x-amz-request-payer": "requester"} if self._service.requester_pays else {}
        return SignedRequest(url, {header: base64(checksum), **payer})

    def join(self, key: str, upload: DirectUpload) -> None:
        self._complete(key, upload.id, self._arrived(key, upload))

    def _arrived(self, key: str, upload: DirectUpload) -> list[dict[str, Any]]:
        parts = list(self._listed("list_parts", "Parts", Key=key, UploadId=upload.id))
        sizes = {part["PartNumber"]: part["Size"] for part in parts}
        if sizes != {n: upload.size_of(n) for n in range(1, upload.parts + 1)}:
            cause = f"the bucket has {sum(sizes.values()):,} of {upload.size:,} bytes"
            raise _Refused(errno.EIO, cause)
        wanted = ("PartNumber", "ETag", "ChecksumSHA256")
        return [{name: part[name] for name in wanted if name in part} for part in parts]

    def _complete(self, key: str, upload_id: str, parts: list[dict[str, Any]]) -> None:
        self._call(
            "complete_multipart_upload",
            Key=key,
            UploadId=upload_id,
            MultipartUpload={"Parts": parts},
        )

    def copy(self, key: str, to: str, size: int) -> None:
        upload_id, parts = self.begin(to, "md5"), []
        step = max(_COPIED_PART_BYTES, -(-size // _MAX_PARTS))
        for number, start in enumerate(range(0, size, step), 1):
            copied = self._call(
                "upload_part_copy",
                Key=to,
                UploadId=upload_id,
                PartNumber=number,
                CopySource={"Bucket": self._service.bucket, "Key": key},
                # S3 refuses a range if the source is small.
                **{"CopySourceRange": f"bytes={start}-{min(start + step, size) - 1}"}
                if size > step
                else {},
            )
            parts.append({"PartNumber": number, "ETag": copied["CopyPartResult"]["ETag"]})
        self._complete(to, upload_id, parts)

    def abort(self, key: str, upload_id: str) -> None:
        with suppress(FileNotFoundError):
            self._call("abort_multipart_upload", Key=key, UploadId=upload_id)

    def unfinished(self, prefix: str) -> Iterator[UnfinishedUpload]:
        # MinIO lists nothing unless the prefix is empty, but it ends old uploads by itself.
        for found in self._listed("list_multipart_uploads", "Uploads", Prefix=prefix):
            yield UnfinishedUpload(found["Key"], found["UploadId"], found["Initiated"].timestamp())

    def _call(self, operation: str, **parameters: Any) -> Any:
        with self._client() as client:
            return getattr(client, operation)(**self._in_every_call, **parameters)

    def _listed(self, operation: str, field: str, **parameters: Any) -> Iterator[Any]:
        with self._client() as client:
            pages = client.get_paginator(operation)
            for page in pages.paginate(**self._in_every_call, **parameters):
                yield from page.get(field, ())

    @contextmanager
    def _client(self) -> Iterator[Any]:
        try:
            client = self._bucket.s3_client()
        except Unavailable as error:
            raise OSError(errno.ENOTSUP, str(error)) from None
        from botocore import exceptions

        try:
            yield client
        except exceptions.ClientError as error:
            status = error.response["ResponseMetadata"]["HTTPStatusCode"]
            code = error.response.get("Error", {}).get("Code", "")
            cause = f"the bucket replied {status} {code} to {error.operation_name}"
            if (status >= 500 and status != 501) or status == 429:
                raise ConnectionError(errno.ECONNABORTED, cause) from None
            raise (FileNotFoundError if status == 404 else _Refused)(errno.EIO, cause) from None
        except (exceptions.ConnectionError, exceptions.HTTPClientError):
            raise ConnectionError(errno.ECONNABORTED, "the bucket does not answer") from None
        except exceptions.BotoCoreError as error:
            raise _Refused(errno.EINVAL, str(error)) from None


class _Refused(OSError):
    """The service refused a request, and would refuse it again."""


def _send(request: SignedRequest, data: bytes) -> None:
    with reply_to("PUT", request, {"Content-Length": str(len(data))}, [data]):
        pass
