"""Receive an object as the blocks of an Azure blob.

A signed URL lets its holder write anything to that one blob, so these uploads are always staged.
Azure deletes blocks that have not been joined after a week.
"""

import errno
import time
from urllib.parse import quote

from surefoot.protocol.direct_transfers import BucketAbilities, DirectUpload, SignedRequest
from surefoot.storage.backends.parts.interface import Parts, base64
from surefoot.storage.signed_requests import reply_to

_COPY_SECONDS = 3600
_POLL_SECONDS = 1.0


class AzureParts(Parts):
    """Uploads to Azure Blob Storage."""

    def find_abilities(self, unused_key: str) -> BucketAbilities:
        self.signed_url("PUT", unused_key)  # Some credentials, such as a SAS token, cannot sign.
        return BucketAbilities("md5", 50_000, max_part_bytes=4000 << 20, hides_parts=False)

    def sign(self, key: str, upload: DirectUpload, number: int, checksum: bytes) -> SignedRequest:
        whole = super().sign(key, upload, number, checksum)
        block = f"&comp=block&blockid={quote(_block_id(number), safe='')}"
        return SignedRequest(whole.url + block, whole.headers)

    def join(self, key: str, upload: DirectUpload) -> None:
        blocks = "".join(f"<Latest>{_block_id(n + 1)}</Latest>" for n in range(upload.parts))
        body = f'<?xml version="1.0" encoding="utf-8"?><BlockList>{blocks}</BlockList>'.encode()
        self._put(self.signed_url("PUT", key) + "&comp=blocklist", {}, body)

    def copy(self, key: str, to: str, size: int) -> None:
        source = {"x-ms-copy-source": self.signed_url("GET", key)}
        status = self._put(self.signed_url("PUT", to), source, b"").get("x-ms-copy-status")
        # A copy within one account is usually complete at once, but Azure does not promise that.
        deadline = time.monotonic() + _COPY_SECONDS
        while status == "pending" and time.monotonic() < deadline:
            time.sleep(_POLL_SECONDS)
            with reply_to("HEAD", SignedRequest(self.signed_url("HEAD", to))) as reply:
                status = reply.headers.get("x-ms-copy-status")
        if status != "success":
            raise OSError(errno.EIO, f"a copy inside the container has the status {status}")

    def _put(self, url: str, headers: dict[str, str], body: bytes) -> dict[str, str]:
        length = {"Content-Length": str(len(body))}
        with reply_to("PUT", SignedRequest(url, headers), length, [body]) as reply:
            return reply.headers


def _block_id(number: int) -> str:
    return base64(b"%06d" % number)  # The ids of one blob must all have the same length.
