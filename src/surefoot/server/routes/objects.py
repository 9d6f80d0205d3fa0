"""The routes that transfer stored objects. Store I/O runs in threads, never in a round."""

import asyncio
import logging
import os
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from hashlib import sha256
from typing import IO, Annotated

from msgspec import Meta
from starlette.requests import Request
from starlette.responses import Response, StreamingResponse

from surefoot.core.nodes import disk_space
from surefoot.errors import BadInput, NotFound, Unavailable
from surefoot.home import Home
from surefoot.node.keeper.free_space import NO_SPACE_ERRORS, WORKING_ROOM_BYTES, free_space
from surefoot.protocol.files import UploadProgress
from surefoot.protocol.queries import ObjectQuery
from surefoot.server.commit_queue import CommitQueue
from surefoot.server.http.bodies import as_json, body_of, query_of, read_body, scratch
from surefoot.server.http.cut_short import CutShort
from surefoot.server.http.endpoint import WITH_NODES, Endpoint, RetryLater, caller_of
from surefoot.server.http.store_threads import in_thread
from surefoot.server.read_view import ReadView
from surefoot.server.routes.object_access import ObjectAccess, digest_in
from surefoot.server.transaction import Transaction
from surefoot.spec.files import DIGEST
from surefoot.spec.limits import MAX_COPIED_BYTES, MAX_SUBMISSION_BYTES
from surefoot.spec.units import format_bytes, format_seconds
from surefoot.storage.local.digests import BLOCK_BYTES
from surefoot.storage.local.files import Damaged
from surefoot.storage.store import Store

_log = logging.getLogger(__name__)
_SILENT_BUCKET_SECONDS = 5.0
_Digests = list[Annotated[str, Meta(pattern=f"^{DIGEST}$", max_length=64)]]


class ObjectApi:
    """The routes for resumable uploads to the object store, and downloads from it."""

    def __init__(
        self, home: Home, view: ReadView, commits: CommitQueue, access: ObjectAccess, store: Store
    ) -> None:
        self._view = view
        self._commits = commits
        self._home = home
        self._access = access
        self._store = store
        self._writers: dict[bytes, Request] = {}
        """The request that may write to each partial upload.

        A request whose connection has silently died must not write after a newer request has
        resumed the upload.
        """
        self._finishing: dict[bytes, asyncio.Future[None]] = {}

    def endpoints(self) -> list[Endpoint]:
        small = "Store small objects. Send each as a line with its size, followed by its bytes."
        return [
            Endpoint(route, handler, summary, reply, ObjectQuery, body, WITH_NODES)
            for route, handler, summary, reply, body in (
                ("POST /v1/objects", self._receive_small, small, list[str], bytes),
                (
                    "POST /v1/objects/missing",
                    self._missing,
                    "List the objects that the store does not have.",
                    list[str],
                    _Digests,
                ),
                (
                    "GET /v1/objects/{digest}",
                    self._send,
                    "Fetch an object, from an offset.",
                    bytes,
                    None,
                ),
                (
                    "PUT /v1/objects/{digest}",
                    self._receive,
                    "Store an object, from an offset.",
                    UploadProgress,
                    bytes,
                ),
                (
                    "GET /v1/uploads/{digest}",
                    self._progress,
                    "Say how far an upload got, or refuse it if its size would not fit.",
                    UploadProgress,
                    None,
                ),
            )
        ]

    async def _missing_for_caller(self, request: Request, digests: list[str]) -> list[str]:
        lacking = set(self._access.hidden(request, digests))
        others = [each for each in digests if each not in lacking]
        lacking.update(await in_thread(lambda: self._store.object_store.missing(others)))
        return [each for each in digests if each in lacking]

    async def _need_room(self, request: Request, coming_bytes: int, object_bytes: int = 0) -> None:
        """Refuse an upload that would fill the store's disk, which may also hold the ledger."""
        store = os.fsencode(os.path.dirname(self._store.logs.path))
        free = await in_thread(lambda: free_space(store))
        if coming_bytes + 2 * WORKING_ROOM_BYTES <= free.bytes:
            return
        node_id, attempt_id = caller_of(request).node, query_of(request, ObjectQuery).attempt

        def decide(tx: Transaction) -> None:
            node = tx.state.nodes.get(node_id or "")
            if node and (attempt := node.attempts.get(attempt_id)):
                disk_space.on_output_does_not_fit(tx.state, attempt, object_bytes, free.disk_bytes)

        self._commits.post(decide)
        raise Unavailable(
            f"the store's disk has {format_bytes(int(free.bytes))} free, which is too little for "
            f"an upload of {format_bytes(coming_bytes)}."
        )

    async def _missing(self, request: Request) -> Response:
        self._access.allow(request)
        digests = await body_of(request, _Digests)
        return as_json(await self._missing_for_caller(request, digests))

    async def _receive_small(self, request: Request) -> Response:
        self._access.allow(request)
        with scratch(self._home) as file:
            await read_body(request, MAX_SUBMISSION_BYTES, file)
            await self._need_room(request, file.seek(0, os.SEEK_END))
            file.seek(0)

            def next_object() -> bytes | None:
                if not (line := file.readline(32)):
                    return None
                if not line.strip().isdigit():
                    raise BadInput("each object must begin with a line that gives its size.")
                if (size := int(line)) > MAX_COPIED_BYTES:
                    raise BadInput(
                        f"an object has {size:,} bytes, and this route takes at most "
                        f"{MAX_COPIED_BYTES:,}."
                    )
                if len(data := file.read(size)) < size:
                    raise BadInput(
                        f"the request ends after {len(data):,} of an object's {size:,} bytes."
                    )
                return data

            began = self._view.state.last_id
            digests = await in_thread(
                lambda: self._store.object_store.write(iter(next_object, None))
            )
        await self._access.record_upload(request, digests, began)
        return as_json(digests)

    async def _send(self, request: Request) -> Response:
        digest = digest_in(request)
        query = self._access.allow(request, digest)
        try:
            if self._access.hidden(request, [digest]):
                raise Damaged
            blocks = await self._open(digest, query.offset)
            if query.size:
                start = await in_thread(lambda: next(blocks, b""))
                return Response(start[: query.size], media_type="application/octet-stream")
        except Damaged:
            raise NotFound(f"the store has no object {digest}.") from None
        return StreamingResponse(_until_failure(blocks), media_type="application/octet-stream")

    async def _open(self, digest: str, offset: int) -> Iterator[bytes]:
        """Find an object, or refuse before the caller takes the silence for a frozen server."""
        try:
            async with asyncio.timeout(_SILENT_BUCKET_SECONDS if self._store.bucket else None):
                return await in_thread(lambda: self._store.object_store.read(digest, offset))
        except TimeoutError:
            raise RetryLater(
                f"the server has had no answer from the store {self._store.name} for "
                f"{format_seconds(_SILENT_BUCKET_SECONDS)}."
            ) from None

    def _unfinished(self, request: Request) -> bytes:
        """Return the path of a partial upload.

        Each sender has its own file, so that no sender can corrupt another's upload.
        """
        caller = caller_of(request)
        sender = f"{caller.node or caller.token}-{self._access.allow(request).attempt}"
        return self._store.local.unfinished(f"{digest_in(request)}-{sender}")

    async def _progress(self, request: Request) -> Response:
        digest, path = digest_in(request), self._unfinished(request)
        if finishing := self._finishing.get(path):
            await asyncio.wait([finishing])
        is_held = not await self._missing_for_caller(request, [digest])
        offset = os.path.getsize(path) if os.path.exists(path) else 0
        size = query_of(request, ObjectQuery).size
        if not is_held and size > offset:
            await self._need_room(request, size - offset, object_bytes=size)
        return as_json(UploadProgress(is_held, offset))

    async def _receive(self, request: Request) -> Response:
        query, digest, path = (
            self._access.allow(request),
            digest_in(request),
            self._unfinished(request),
        )
        if path in self._finishing:
            raise RetryLater(f"an earlier upload of {digest} is still being checked.")
        if query.offset > (received := os.path.getsize(path) if os.path.exists(path) else 0):
            raise RetryLater(
                f"the upload cannot resume at byte {query.offset:,}, because the server has only "
                f"{received:,} bytes."
            )
        self._writers[path] = request
        try:
            await self._write(request, path, query)
        finally:
            if self._writers.get(path) is request:
                del self._writers[path]

        async def finish() -> None:
            began = self._view.state.last_id
            await in_thread(lambda: self._finish(path, digest))
            await self._access.record_upload(request, [digest], began)

        finishing = asyncio.ensure_future(finish())
        self._finishing[path] = finishing
        finishing.add_done_callback(lambda _: self._finishing.pop(path))
        await asyncio.shield(finishing)
        return as_json(UploadProgress(True, 0))

    async def _write(self, request: Request, path: bytes, query: ObjectQuery) -> None:
        mode = "r+b" if query.offset else "wb"
        with await in_thread(lambda: open(path, mode, buffering=0)) as file:
            file.seek(query.offset)
            block = bytearray()
            async for chunk in request.stream():  # The stream ends with an empty chunk.
                block += chunk
                if self._writers.get(path) is not request:
                    raise RetryLater("a newer request has resumed this upload.")
                if file.tell() + len(block) > query.size:
                    raise BadInput(
                        f"the object is longer than its stated size of {query.size:,} bytes."
                    )
                if len(block) >= BLOCK_BYTES or not chunk:
                    await in_thread(partial(_write_out, file, block))
                    block.clear()
            file.truncate()

    def _finish(self, path: bytes, digest: str) -> None:
        hashed = sha256()
        with open(path, "rb") as file:
            while block := file.read(BLOCK_BYTES):
                hashed.update(block)
        if hashed.hexdigest() != digest:
            with suppress(OSError):
                os.unlink(path)
            raise BadInput(f"checksum mismatch: expected {digest}, got {hashed.hexdigest()}.")
        self._store.object_store.keep(path, digest)


def _until_failure(blocks: Iterator[bytes]) -> Iterator[bytes]:
    """Break off a download if the store fails. The caller resumes it, and is then told why."""
    try:
        yield from blocks
    except OSError as error:
        if not isinstance(error, ConnectionError):  # An outage has its own lines in the log.
            _log.error("a download from the store failed: %s", error)
        raise CutShort from None


def _write_out(file: IO[bytes], block: bytearray) -> None:
    """Write a block. If space runs out, empty the file, because the ledger needs the space.

    That can happen despite the earlier check, because of a quota or other uploads.
    """
    try:
        written = 0
        while written < len(block):
            written += file.write(block[written:] if written else block)
    except OSError as error:
        if error.errno in NO_SPACE_ERRORS:
            file.truncate(0)
        raise
