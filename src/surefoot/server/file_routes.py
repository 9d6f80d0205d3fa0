"""The routes that are about files. The store is read and written in threads, never in a round."""

import asyncio
import io
import re
from typing import Annotated

from msgspec import Meta
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from surefoot.errors import BadInput, NotFound, Unavailable
from surefoot.home import Home
from surefoot.ledger.scopes import Scope
from surefoot.server.commits import CommitLoop
from surefoot.server.exchanges import as_json, query_of, read_body, scratch, streamed, where_of
from surefoot.server.flow import answers, previews
from surefoot.server.uploads import Upload, decode
from surefoot.spec.limits import MAX_COPIED_BYTES, MAX_REQUEST_BYTES, MAX_SUBMISSION_BYTES
from surefoot.spec.text import quoted
from surefoot.store.objects import Objects
from surefoot.wire.files import DIGEST, Preview
from surefoot.wire.queries import FileQuery, JobsQuery, OutlineQuery
from surefoot.wire.states import Miss

_Digest = Annotated[str, Meta(pattern=f"^{DIGEST}$", max_length=64)]


class FileApi:
    def __init__(self, home: Home, commits: CommitLoop, objects: Objects) -> None:
        self._home = home
        self._commits = commits
        self._objects = objects

    def routes(self) -> list[Route]:
        return [
            Route("/v1/previews", self._preview, methods=["POST"]),
            Route("/v1/objects", self._receive, methods=["POST"]),
            Route("/v1/objects/missing", self._missing, methods=["POST"]),
            Route("/v1/objects/{digest}", self._send),
            Route("/v1/files/{address:path}", self._outputs),
            Route("/v1/scene/{address:path}", self._scene),
            Route("/v1/outline/{address:path}", self._outline),
            Route("/v1/provenance", self._provenance),
        ]

    def _scope(self, request: Request) -> Scope:
        return self._commits.reader.resolve(request.path_params["address"], where_of(request))

    async def _preview(self, request: Request) -> Response:
        with scratch(self._home) as file:
            await read_body(request, MAX_SUBMISSION_BYTES, file)
            upload, database = Upload(file), self._commits.database
            found = await self._commits.request(
                lambda live: previews.preview(database, upload, live)
            )
        await asyncio.to_thread(self._find_damage, found)
        return as_json(found)

    def _find_damage(self, found: list[Preview]) -> None:
        for preview in found:
            for file in preview.outputs:
                if file.digest and not self._objects.holds(file.digest):
                    preview.action, preview.cache_miss, preview.outputs = "run", Miss.DAMAGED, []
                    preview.why = [f"the store's copy of {quoted(file.path)} is missing or damaged"]

    async def _missing(self, request: Request) -> Response:
        body = io.BytesIO()
        await read_body(request, MAX_REQUEST_BYTES, body)
        digests = decode(body.getvalue(), list[_Digest], "the list of digests")
        holds = self._objects.holds
        return as_json(await asyncio.to_thread(lambda: [d for d in digests if not holds(d)]))

    async def _receive(self, request: Request) -> Response:
        """Each object is its size on a line, then its bytes."""
        with scratch(self._home) as file:
            await read_body(request, MAX_SUBMISSION_BYTES, file)

            def next_object() -> bytes | None:
                if not (line := file.readline(32)):
                    return None
                size = int(line) if line.strip().isdigit() else -1
                if not 0 <= size <= MAX_COPIED_BYTES or len(data := file.read(size)) < size:
                    raise BadInput(
                        f"an object is its size, at most {MAX_COPIED_BYTES}, then its bytes."
                    )
                return data

            try:
                return as_json(
                    await asyncio.to_thread(self._objects.write, iter(next_object, None))
                )
            except OSError as error:
                raise Unavailable(f"the store cannot take the inputs: {error.strerror}.") from None

    async def _send(self, request: Request) -> Response:
        digest = request.path_params["digest"]
        try:
            if re.fullmatch(DIGEST, digest):
                return streamed(
                    open(self._objects.path_of(digest), "rb"), "application/octet-stream"
                )
        except OSError:
            pass
        raise NotFound(f"the store has no object {quoted(digest)}.")

    async def _outputs(self, request: Request) -> Response:
        cursor = query_of(request, JobsQuery).cursor
        return as_json(answers.outputs(self._commits.reader, self._scope(request), cursor))

    async def _scene(self, request: Request) -> Response:
        return as_json(answers.scene(self._commits.reader, self._scope(request).the_job("debug")))

    async def _outline(self, request: Request) -> Response:
        with_rows = query_of(request, OutlineQuery).rows.split(",")
        return as_json(answers.outline(self._commits.reader, self._scope(request), with_rows))

    async def _provenance(self, request: Request) -> Response:
        path = decode(query_of(request, FileQuery).path.encode(), str, "the path")
        return as_json(answers.provenance(self._commits.reader, path))
