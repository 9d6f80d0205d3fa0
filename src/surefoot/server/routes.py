"""The HTTP API. Handlers parse, delegate and encode; docs/architecture.md lists the routes."""

import io
import os
import time
from collections.abc import Callable
from functools import partial
from typing import TypeVar

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import Route

import surefoot
from surefoot.errors import BadInput, NotFound, SurefootError, TooLarge, Unavailable
from surefoot.home import Home
from surefoot.ledger.scopes import Scope
from surefoot.server import actions, logs, long_reads, submitting
from surefoot.server.commits import CommitLoop
from surefoot.server.exchanges import as_json, query_of, read_body, scratch, streamed, where_of
from surefoot.server.file_routes import FileApi
from surefoot.server.lifetime import Lifetime
from surefoot.server.questions import Questions
from surefoot.server.uploads import Upload, decode
from surefoot.spec.limits import MAX_REQUEST_BYTES, MAX_SUBMISSION_BYTES
from surefoot.store.objects import Objects
from surefoot.wire import views
from surefoot.wire.queries import JobsQuery, ListQuery, LogQuery, OutputQuery, StatusQuery
from surefoot.wire.states import STDERR, STDOUT, Action

T = TypeVar("T")
_STATUS_CODES = ((NotFound, 404), (TooLarge, 413), (BadInput, 400), (Unavailable, 503))
# However large its batch, a caller that waits for news takes this small a share of the server.
_QUIET_PER_SECOND_OF_ASKING = 20


async def _refuse(_request: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        return as_json(views.Refusal(error.detail), error.status_code)
    code = next((code for kind, code in _STATUS_CODES if isinstance(error, kind)), 500)
    known = isinstance(error, SurefootError)
    return as_json(views.Refusal(str(error) if known else f"the server failed: {error!r}"), code)


class Api:
    def __init__(
        self,
        home: Home,
        commits: CommitLoop,
        questions: Questions,
        lifetime: Lifetime,
        objects: Objects,
    ) -> None:
        self._home = home
        self._commits = commits
        self._questions = questions
        self._lifetime = lifetime
        self._objects = objects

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
            *FileApi(self._home, self._commits, self._objects).routes(),
            Route("/v1/nodes", self._nodes),
            Route("/v1/nodes/{node:path}/why", self._why_node),
            Route("/v1/audit", self._audit),
            Route("/v1/server", self._server),
            Route("/v1/server/stop", self._stop, methods=["POST"]),
        ]
        refused = (SurefootError, HTTPException, ClientDisconnect, Exception)
        return Starlette(routes=routes, exception_handlers=dict.fromkeys(refused, _refuse))

    def _scope(self, request: Request) -> Scope:
        return self._commits.reader.resolve(request.path_params["address"], where_of(request))

    async def _poll(
        self, request: Request, seconds: float, ask: Callable[[Scope], tuple[T, bool]]
    ) -> T:
        """Ask again after each change, until the answer is worth sending or the time is up."""
        began = time.monotonic()
        deadline, scope = began + seconds, self._scope(request)
        while True:
            answer, is_news = ask(scope)
            now = time.monotonic()
            if is_news or now >= deadline or self._lifetime.is_ending:
                return answer
            quiet = _QUIET_PER_SECOND_OF_ASKING * (now - began)
            await self._commits.next_change(max(deadline - now, quiet), quiet)
            began = time.monotonic()
            scope = self._commits.reader.resolve(scope.address, where_of(request))

    async def _submit(self, request: Request) -> Response:
        key = request.headers.get("idempotency-key") or os.urandom(16).hex()
        with scratch(self._home) as file:
            await read_body(request, MAX_SUBMISSION_BYTES, file)
            upload = Upload(file)
            batch, existed = await self._commits.request(
                lambda state: submitting.submit(self._commits.reader, upload, key, state)
            )
        status = self._questions.status(self._commits.reader.resolve(str(batch)))
        return as_json(views.Receipt(status, existed, self._questions.slots(batch)))

    async def _steer(self, action: Action, request: Request) -> Response:
        file = io.BytesIO()
        await read_body(request, MAX_REQUEST_BYTES, file)
        body = decode(file.getvalue() or b"{}", views.Steer, "the request")
        key = request.headers.get("idempotency-key")
        address, changed = await self._commits.request(
            lambda state: actions.steer(
                self._commits.reader, action, self._scope(request), body, key, state
            )
        )
        status = self._questions.status(self._commits.reader.resolve(address, where_of(request)))
        return as_json(views.Steered(changed, status))

    async def _batches(self, request: Request) -> Response:
        return as_json(self._questions.recent_batches(query_of(request, ListQuery).limit))

    async def _status(self, request: Request) -> Response:
        query = query_of(request, StatusQuery)

        def ask(scope: Scope) -> tuple[views.Status, bool]:
            status = self._questions.status(scope, query.causes)
            return status, not status.is_live

        return as_json(await self._poll(request, query.wait, ask))

    async def _jobs(self, request: Request) -> Response:
        query = query_of(request, JobsQuery)
        return as_json(self._questions.jobs(self._scope(request), query.state, query.cursor))

    async def _output(self, request: Request) -> Response:
        query = query_of(request, OutputQuery)

        def ask(scope: Scope) -> tuple[views.OutputPage, bool]:
            if query.order == "ended":
                found = logs.outputs_as_ended(self._commits, scope, query.cursor)
            else:
                found = logs.outputs_in_order(
                    self._commits, scope, query.cursor, query.order == "item"
                )
            page = views.OutputPage(self._questions.status(scope), *found)
            return page, bool(page.outputs or page.more or not page.status.is_live)

        return as_json(await self._poll(request, query.wait, ask))

    async def _logs(self, request: Request) -> Response:
        query = query_of(request, LogQuery)
        stream = STDERR if query.stream == "stderr" else STDOUT

        def ask(scope: Scope) -> tuple[views.LogPiece, bool]:
            part = scope.the_job("reading one log")
            piece = logs.log_piece(self._commits, part, stream, query.attempt, query.offset)
            retried = piece.attempt != piece.latest_attempt
            return piece, bool(piece.log.data) or piece.job_ended or retried

        return as_json(await self._poll(request, query.wait, ask))

    async def _history(self, request: Request) -> Response:
        file = scratch(self._home)
        try:
            await long_reads.write_history(
                self._commits, request.path_params["address"], where_of(request), file
            )
        except BaseException:
            file.close()
            raise
        return streamed(file, "application/x-ndjson")

    async def _why(self, request: Request) -> Response:
        return as_json(self._questions.why(self._scope(request)))

    async def _nodes(self, request: Request) -> Response:
        return as_json(self._questions.nodes(query_of(request, ListQuery).all))

    async def _why_node(self, request: Request) -> Response:
        return as_json(self._questions.why_node(request.path_params["node"]))

    async def _audit(self, _request: Request) -> Response:
        return as_json(await long_reads.audit(self._commits, self._objects))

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
        return as_json(status)

    async def _stop(self, request: Request) -> Response:
        self._lifetime.end()
        return await self._server(request)
