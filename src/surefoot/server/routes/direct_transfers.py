"""The routes that let nodes and clients transfer objects without sending them through the server.

A signed URL is sent only to the caller who asked for it, and is never stored or logged.
"""

import asyncio
import logging
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, TypeVar

from starlette.requests import Request
from starlette.responses import Response

from surefoot.core.files import direct_uploads as rules
from surefoot.core.files.direct_uploads import Acceptance
from surefoot.errors import NotFound, NotStored
from surefoot.protocol.direct_transfers import (
    BucketAbilities,
    DirectUpload,
    DownloadOffer,
    NewUpload,
    SignedRequest,
    UploadOffer,
    UploadPart,
)
from surefoot.protocol.queries import ObjectQuery
from surefoot.protocol.states import Role
from surefoot.server.caller import Caller
from surefoot.server.http.bodies import as_json, body_of
from surefoot.server.http.endpoint import WITH_NODES, Endpoint, RetryLater, caller_of
from surefoot.server.http.store_threads import store_failure
from surefoot.server.read_view import ReadView
from surefoot.server.routes.object_access import ObjectAccess, digest_in

if TYPE_CHECKING:
    from surefoot.storage.direct_access import DirectAccess

T = TypeVar("T")
_log = logging.getLogger(__name__)
_HOLD_SECONDS = 5.0
_REMEMBERED_SECONDS = 300.0


class DirectTransferApi:
    """Signs URLs for the store's bucket, and accepts what was uploaded to them."""

    def __init__(self, view: ReadView, access: ObjectAccess, bucket: "DirectAccess | None") -> None:
        self._view = view
        self._access = access
        self._bucket = bucket
        self._accepting: dict[tuple[Caller, DirectUpload], asyncio.Future[None]] = {}
        """Work that may outlast a request. It is kept for a while, in case the reply is lost."""
        self._last_refusal = ""

    def endpoints(self) -> list[Endpoint]:
        return [
            Endpoint(route, handler, summary, reply, ObjectQuery, body, WITH_NODES)
            for route, handler, summary, reply, body in (
                (
                    "GET /v1/direct/downloads/{digest}",
                    self._download,
                    "Sign a URL that fetches one object from the store's bucket.",
                    DownloadOffer,
                    None,
                ),
                (
                    "POST /v1/direct/uploads",
                    self._begin,
                    "Begin to upload an object to the store's bucket.",
                    UploadOffer,
                    NewUpload,
                ),
                (
                    "POST /v1/direct/uploads/sign",
                    self._sign,
                    "Sign a URL for one part of an upload. The checksum is in hexadecimal.",
                    SignedRequest,
                    UploadPart,
                ),
                (
                    "POST /v1/direct/uploads/accept",
                    self._accept,
                    "Verify an upload and store it. If the reply is false, ask again.",
                    bool,
                    DirectUpload,
                ),
                (
                    "POST /v1/direct/uploads/abort",
                    self._abort,
                    "Delete the parts of an upload.",
                    bool,
                    DirectUpload,
                ),
            )
        ]

    async def _download(self, request: Request) -> Response:
        self._access.allow(request, digest := digest_in(request))
        if self._access.hidden(request, [digest]):
            raise NotFound(f"the store has no object {digest}.")
        signed = await self._offer(lambda bucket: bucket.sign_download(digest))
        return as_json(DownloadOffer(signed))

    async def _begin(self, request: Request) -> Response:
        self._access.allow(request)
        new, is_trusted = await body_of(request, NewUpload), _is_trusted(request)

        def begin(bucket: "DirectAccess") -> DirectUpload:
            is_stored = is_trusted and bucket.is_stored(new.digest)
            return bucket.begin(
                new, *rules.plan(new.size, bucket.abilities(), is_trusted, is_stored)
            )

        return as_json(UploadOffer(await self._offer(begin)))

    async def _offer(self, make: Callable[["DirectAccess"], T]) -> T | None:
        """Return what `make` gives, or None if the caller must go through the server."""
        if self._bucket is None:
            return None
        try:
            return await self._use_bucket(make)
        except NotStored as refusal:
            if str(refusal) != self._last_refusal:
                self._last_refusal = str(refusal)
                _log.warning("files go through the server, because %s", refusal)
            return None

    async def _sign(self, request: Request) -> Response:
        self._access.allow(request)
        part, is_trusted = await body_of(request, UploadPart), _is_trusted(request)
        upload = part.upload

        def sign(bucket: "DirectAccess") -> SignedRequest:
            abilities = _check(upload, bucket, is_trusted)
            if part.number > upload.parts:
                raise NotStored(f"the upload has no part {part.number:,}.")
            is_whole = rules.is_proven_by_bucket(upload, abilities)
            return bucket.sign_part(
                upload, part.number, upload.digest if is_whole else part.checksum
            )

        return as_json(await self._use_bucket(sign))

    async def _accept(self, request: Request) -> Response:
        self._access.allow(request)
        key = caller_of(request), await body_of(request, DirectUpload)
        if (work := self._accepting.get(key)) is None:
            work = self._accepting[key] = asyncio.ensure_future(self._store(request, key[1]))
            work.add_done_callback(partial(self._forget_later, key))
        await asyncio.wait([work], timeout=_HOLD_SECONDS)
        if work.done():
            work.result()
        return as_json(work.done())

    def _forget_later(self, key: tuple[Caller, DirectUpload], work: asyncio.Future[None]) -> None:
        if work.cancelled() or isinstance(work.exception(), RetryLater):
            del self._accepting[key]
        else:
            asyncio.get_running_loop().call_later(_REMEMBERED_SECONDS, self._accepting.pop, key)

    async def _store(self, request: Request, upload: DirectUpload) -> None:
        began, is_trusted = self._view.state.last_id, _is_trusted(request)

        def store(bucket: "DirectAccess") -> None:
            abilities = _check(upload, bucket, is_trusted)
            is_stored = is_trusted and bucket.is_stored(upload.digest)
            verdict = rules.acceptance(upload, abilities, is_trusted, is_stored)
            if verdict is Acceptance.DISCARD:
                bucket.abort(upload)
            else:
                bucket.accept(upload, reads_back=verdict is Acceptance.READ_BACK)

        await self._use_bucket(store)
        try:
            await self._access.record_upload(request, [upload.digest], began)
        except RetryLater as error:
            raise NotStored(str(error)) from None  # The parts are gone, so a retry cannot work.

    async def _abort(self, request: Request) -> Response:
        # A node may abort after it has lost the attempt. Only the sender knows the upload's id.
        upload = await body_of(request, DirectUpload)
        await self._use_bucket(lambda bucket: bucket.abort(upload))
        return as_json(True)

    async def _use_bucket(self, work: Callable[["DirectAccess"], T]) -> T:
        """Run `work` in a thread. `NotStored` tells the caller to go through the server instead."""
        if self._bucket is None:
            raise NotStored("this server does not offer direct transfers.")
        try:
            return await asyncio.to_thread(work, self._bucket)
        except ConnectionError as error:
            raise store_failure(error) from None
        except OSError as error:
            raise NotStored(f"a direct transfer failed: {error.strerror or error}.") from None


def _is_trusted(request: Request) -> bool:
    caller = caller_of(request)
    return caller.node is not None or caller.role == Role.ADMIN


def _check(upload: DirectUpload, bucket: "DirectAccess", is_trusted: bool) -> BucketAbilities:
    if not rules.is_permitted(upload, abilities := bucket.abilities(), is_trusted):
        raise NotStored("the server did not begin this upload for this caller.")
    return abilities
