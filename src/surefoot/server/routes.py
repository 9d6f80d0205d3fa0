"""The HTTP API. Handlers parse, delegate and encode; docs/architecture.md lists the routes."""

import io
import os
import time
from collections.abc import Callable, Iterator
from functools import partial
from tempfile import SpooledTemporaryFile
from typing import IO, TypeVar

import msgspec
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response, StreamingResponse
from starlette.routing import Route

import surefoot
from surefoot.errors import BadInput, NotFound, SurefootError, TooLarge, Unavailable
from surefoot.home import Home
from surefoot.ledger.scopes import Scope
from surefoot.server import actions, logs, long_reads
from surefoot.server.commits import CommitLoop
from surefoot.server.lifetime import Lifetime
from surefoot.server.questions import Questions
from surefoot.server.uploads import Upload, copy_body, decode
from surefoot.spec.limits import MAX_REQUEST_BYTES, MAX_SUBMISSION_BYTES
from surefoot.wire import codec, views
from surefoot.wire.queries import JobsQuery, ListQuery, LogQuery, OutputQuery, StatusQuery
from surefoot.wire.states import STDERR, STDOUT, Action

T = TypeVar("T")
_IN_MEMORY_BYTES = 1 << 20
_STATUS_CODES = ((NotFound, 404), (TooLarge, 413), (BadInput, 400), (Unavailable, 503))


def _json(message: object, status_code: int = 200) -> Response:
    return Response(codec.encode(message), status_code, media_type="application/json")


def _query(request: Request, kind: type[T]) -> T:
    try:
        return msgspec.convert(dict(request.query_params), kind, strict=False)
    except msgspec.ValidationError as error:
        raise BadInput(f"the query is not valid: {error}") from None


async def _refuse(_request: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        return _json(views.Refusal(error.detail), error.status_code)
    code = next((code for kind, code in _STATUS_CODES if isinstance(error, kind)), 500)
    known = isinstance(error, SurefootError)
    return _json(views.Refusal(str(error) if known else f"the server failed: {error!r}"), code)


class Api:
    def __init__(
        self, home: Home, commits: CommitLoop, questions: Questions, lifetime: Lifetime
    ) -> None:
        self._home = home
        self._commits = commits
        self._questions = questions
        self._lifetime = lifetime

    def application(self) -> Starlette:
        steering = (
            Route(f"/v1/{action}/{{address:path}}", partial(self._steer, action), methods=["POST"])
            for action in Action
        )
        routes = [
            Route("/v1/batches", self._submit, methods=["POST"]),
            Route("/v1/batches", self._batches),
            Route("/v1/status/{address:path}", self._status),
            Route("/v1/jobs/{address:path}", self._jobs),
            Route("/v1/output/{address:path}", self._output),
            Route("/v1/logs/{address:path}", self._logs),
            Route("/v1/history/{address:path}", self._history),
            Route("/v1/why/{address:path}", self._why),
            *steering,
            Route("/v1/nodes", self._nodes),
            Route("/v1/nodes/{node:path}/why", self._why_node),
            Route("/v1/audit", self._audit),
            Route("/v1/server", self._server),
            Route("/v1/server/stop", self._stop, methods=["POST"]),
        ]
        refused = (SurefootError, HTTPException, ClientDisconnect, Exception)
        return Starlette(routes=routes, exception_handlers=dict.fromkeys(refused, _refuse))

    def _scope(self, request: Request) -> Scope:
        return self._commits.reader.resolve(request.path_params["address"])

    def _scratch(self) -> "SpooledTemporaryFile[bytes]":
        return SpooledTemporaryFile(_IN_MEMORY_BYTES, dir=self._home.path)

    async def _poll(
        self, request: Request, seconds: float, ask: Callable[[Scope], tuple[T, bool]]
    ) -> T:
        """Ask again after each change, until the answer is worth sending or the time is up."""
        deadline = time.monotonic() + seconds
        scope = self._scope(request)
        while True:
            answer, is_news = ask(scope)
            left = deadline - time.monotonic()
            if is_news or left <= 0 or self._lifetime.is_ending:
                return answer
            await self._commits.next_change(left)
            scope = self._commits.reader.resolve(scope.address)

    async def _submit(self, request: Request) -> Response:
        key = request.headers.get("idempotency-key") or os.urandom(16).hex()
        with self._scratch() as file:
            declared = request.headers.get("content-length")
            await copy_body(request.stream(), declared, MAX_SUBMISSION_BYTES, file)
            upload = Upload(file)
            batch, existed = await self._commits.request(
                lambda state: actions.submit(self._commits.reader, upload, key, state)
            )
        status = self._questions.status(self._commits.reader.resolve(str(batch)))
        return _json(views.Receipt(status, existed, self._questions.slots(batch)))

    async def _steer(self, action: Action, request: Request) -> Response:
        file = io.BytesIO()
        declared = request.headers.get("content-length")
        await copy_body(request.stream(), declared, MAX_REQUEST_BYTES, file)
        body = decode(file.getvalue() or b"{}", views.Steer, "the request")
        key = request.headers.get("idempotency-key")
        address = request.path_params["address"]
        address, changed = await self._commits.request(
            lambda state: actions.steer(self._commits.reader, action, address, body, key, state)
        )
        status = self._questions.status(self._commits.reader.resolve(address))
        return _json(views.Steered(changed, status))

    async def _batches(self, request: Request) -> Response:
        return _json(self._questions.recent_batches(_query(request, ListQuery).limit))

    async def _status(self, request: Request) -> Response:
        query = _query(request, StatusQuery)

        def ask(scope: Scope) -> tuple[Scope, bool]:
            return scope, not self._commits.reader.status(scope, 0).counts.unfinished

        scope = await self._poll(request, query.wait, ask)
        return _json(self._questions.status(scope, query.causes))

    async def _jobs(self, request: Request) -> Response:
        query = _query(request, JobsQuery)
        return _json(self._questions.jobs(self._scope(request), query.state, query.cursor))

    async def _output(self, request: Request) -> Response:
        query = _query(request, OutputQuery)

        def ask(scope: Scope) -> tuple[views.OutputPage, bool]:
            if query.order == "ended":
                found = logs.outputs_as_ended(self._commits, scope, query.cursor)
            else:
                found = logs.outputs_in_order(
                    self._commits, scope, query.cursor, query.order == "item"
                )
            page = views.OutputPage(self._questions.status(scope), *found)
            return page, bool(page.outputs or page.more or not page.status.counts.unfinished)

        return _json(await self._poll(request, query.wait, ask))

    async def _logs(self, request: Request) -> Response:
        query = _query(request, LogQuery)
        stream = STDERR if query.stream == "stderr" else STDOUT

        def ask(scope: Scope) -> tuple[views.LogPiece, bool]:
            part = scope.the_job("reading one log")
            piece = logs.log_piece(self._commits, part, stream, query.attempt, query.offset)
            retried = piece.attempt != piece.latest_attempt
            return piece, bool(piece.log.data) or piece.job_ended or retried

        return _json(await self._poll(request, query.wait, ask))

    async def _history(self, request: Request) -> Response:
        file = self._scratch()
        try:
            await long_reads.write_history(self._commits, request.path_params["address"], file)
        except BaseException:
            file.close()
            raise
        return StreamingResponse(_blocks(file), media_type="application/x-ndjson")

    async def _why(self, request: Request) -> Response:
        return _json(self._questions.why(self._scope(request)))

    async def _nodes(self, request: Request) -> Response:
        return _json(self._questions.nodes(_query(request, ListQuery).all))

    async def _why_node(self, request: Request) -> Response:
        return _json(self._questions.why_node(request.path_params["node"]))

    async def _audit(self, _request: Request) -> Response:
        return _json(await long_reads.audit(self._commits))

    async def _server(self, _request: Request) -> Response:
        state = self._commits.state
        status = views.ServerStatus(
            running=True,
            pid=os.getpid(),
            version=surefoot.__version__,
            home=self._home.path,
            live_batches=len(state.batches),
            running_jobs=sum(node.running for node in self._questions.nodes(with_ended=False)),
            trouble=self._questions.trouble(),
        )
        return _json(status)

    async def _stop(self, request: Request) -> Response:
        self._lifetime.end()
        return await self._server(request)


def _blocks(file: IO[bytes]) -> Iterator[bytes]:
    with file:
        yield from iter(partial(file.read, 1 << 18), b"")
