"""Download an object from the store's bucket."""

import time
from collections.abc import Iterator

from surefoot.errors import NotFound
from surefoot.protocol.direct_transfers import DownloadOffer
from surefoot.storage.signed_requests import RequestRefused, reply_to
from surefoot.transport.connection import Connection
from surefoot.transport.direct.reach import BucketReach, BucketUnusable, Retries

_SERVER_SECONDS = 15.0
_MISSING_OR_TOO_SHORT = (404, 416)


def download(
    connection: Connection, reach: BucketReach, digest: str, offset: int, size: int
) -> Iterator[bytes]:
    """Yield an object's bytes from `offset`. Stop early if the rest must come from the server.

    A missing or damaged object is left to the server too. Only the server knows for certain,
    because something other than the bucket may answer at the bucket's address on this machine.
    """
    retries = Retries(reach)
    while offset < size and not reach.is_avoided:
        # Each try asks for a new URL, because a long download outlasts its first one.
        try:
            offer = connection.get(f"/v1/direct/downloads/{digest}", DownloadOffer, _SERVER_SECONDS)
        except NotFound:  # This is also the answer of a server that is too old to sign URLs.
            return
        if offer.request is None:
            reach.avoid()
            return
        try:
            with reply_to("GET", offer.request, {"Range": f"bytes={offset}-"}) as reply:
                if reply.headers.get("content-range") != f"bytes {offset}-{size - 1}/{size}":
                    return
                for block in reply.blocks():
                    offset += len(block)
                    retries.on_progress()
                    yield block
            return
        except OSError as error:
            if isinstance(error, RequestRefused) and error.status in _MISSING_OR_TOO_SHORT:
                return
            try:
                time.sleep(retries.on_failure(offer.request, error))
            except BucketUnusable as failure:
                reach.avoid(failure)
