"""The routes that add function calls to a batch, and wait for their values."""

import io
import time
from itertools import count
from typing import TypeVar

from starlette.requests import Request
from starlette.responses import Response

from surefoot.errors import BadInput
from surefoot.ledger.addresses import Scope
from surefoot.protocol.calls import AddedCalls, Awaited, AwaitedStep, CallNews
from surefoot.protocol.queries import WaitQuery
from surefoot.server.auth.permissions import authenticate_again, permissions_of, scope_of
from surefoot.server.batches import call_news, open_steps
from surefoot.server.commit_queue import CommitQueue
from surefoot.server.http.bodies import as_json, decode, query_of, read_body
from surefoot.server.http.endpoint import Endpoint
from surefoot.server.read_view import ReadView
from surefoot.server.shutdown import Shutdown
from surefoot.server.transaction import Transaction
from surefoot.spec.limits import MAX_CALLS_REQUEST_BYTES

T = TypeVar("T")
# After a look that finds no news, a request waits this many times as long as the look took.
_QUIET_PER_SECOND_OF_ASKING = 4


class CallApi:
    """The routes behind `surefoot.Executor` and the results of `Batch.call`."""

    def __init__(self, view: ReadView, commits: CommitQueue, shutdown: Shutdown) -> None:
        self._view = view
        self._commits = commits
        self._shutdown = shutdown

    def endpoints(self) -> list[Endpoint]:
        return [
            Endpoint(
                "POST /v1/calls/{address}",
                self._add,
                "Add function calls to a batch's open steps, and wait for their first news.",
                CallNews,
                WaitQuery,
                AddedCalls,
            ),
            Endpoint(
                "POST /v1/call-news/{address}",
                self._news,
                "Wait until some of a batch's function calls start or end. This changes nothing.",
                CallNews,
                WaitQuery,
                Awaited,
            ),
        ]

    def _batch(self, request: Request) -> Scope:
        scope = scope_of(request, self._view.ledger)
        if scope.address != str(scope.batch.id) or "where" in request.query_params:
            raise BadInput("this request takes the number of a whole batch.")
        return scope

    async def _add(self, request: Request) -> Response:
        seconds = query_of(request, WaitQuery).wait
        # Only someone who may add calls can make the server hold so large a body.
        project = scope_of(request, self._view.ledger).batch.project
        permissions_of(request, self._view.ledger).must_submit(project)
        body = await _large_body_of(request, AddedCalls)

        def add(tx: Transaction) -> None:
            batch, permissions = self._batch(request).batch, permissions_of(request, tx.ledger)
            permissions.must_submit(batch.project)
            open_steps.add_calls(tx, batch, body.pages, permissions)

        await self._commits.request(add)
        added: dict[str, AwaitedStep] = {}
        for name, page in body.pages:
            step = added.setdefault(name, AwaitedStep([], []))
            step.positions.append((page.start, page.positions.stop))
        return await self._wait_for(request, Awaited(added), seconds)

    async def _news(self, request: Request) -> Response:
        seconds = query_of(request, WaitQuery).wait
        self._batch(request)  # A stranger to the batch is refused before the body is read.
        return await self._wait_for(request, await _large_body_of(request, Awaited), seconds)

    async def _wait_for(self, request: Request, awaited: Awaited, seconds: float) -> Response:
        deadline = time.monotonic() + seconds
        for look in count():
            began = time.monotonic()
            news = call_news.news(self._view, self._batch(request), awaited)
            now = time.monotonic()
            has_other_steps = awaited.step_count not in (None, news.step_count)
            has_news = has_other_steps or not all(step.is_empty for step in news.steps.values())
            if has_news or now >= deadline or self._shutdown.is_ending:
                break
            # A caller that waits for one short call usually gets its news from the next commit.
            quiet = _QUIET_PER_SECOND_OF_ASKING * (now - began) if look else 0.0
            await self._view.next_change(max(deadline - now, quiet), quiet)
            authenticate_again(request, self._view.ledger)
        return as_json(news)


async def _large_body_of(request: Request, kind: type[T]) -> T:
    await read_body(request, MAX_CALLS_REQUEST_BYTES, body := io.BytesIO())
    return decode(body.getvalue(), kind, "the request")
