"""The routes that search for batches and summarise a batch."""

import time
from functools import partial
from math import inf

from starlette.requests import Request
from starlette.responses import Response

from surefoot.core.costs import budgets
from surefoot.core.model.usage import UsageTotals
from surefoot.errors import BadInput
from surefoot.home import Home
from surefoot.ledger.addresses import JobRange, Scope, whole_batch
from surefoot.ledger.reader import LedgerReader
from surefoot.ledger.tables.batches import BatchRow
from surefoot.protocol.overviews import Found, Overview, OverviewQuery, SearchQuery, Summary
from surefoot.protocol.queries import AddressQuery
from surefoot.protocol.views import Status
from surefoot.server.auth.permissions import permissions_of, scope_of
from surefoot.server.batches.logs import with_excerpts
from surefoot.server.batches.status import StatusService
from surefoot.server.http.bodies import as_json, query_of, streamed
from surefoot.server.http.endpoint import Endpoint
from surefoot.server.http.large_replies import written_to_file
from surefoot.server.read_view import ReadView
from surefoot.server.reports import overview, progress
from surefoot.server.reports.attempts_csv import write_attempts
from surefoot.server.reports.throughput import Throughputs
from surefoot.server.routes.usage import advice_on

_BATCHES_PER_PAGE = 25


class OverviewApi:
    """The routes for batch search, overviews, and attempts as CSV."""

    def __init__(
        self, home: Home, view: ReadView, status_service: StatusService, throughputs: Throughputs
    ) -> None:
        self._home = home
        self._view = view
        self._status_service = status_service
        self._throughputs = throughputs

    def endpoints(self) -> list[Endpoint]:
        return [
            Endpoint(f"GET /v1/{path}", handler, summary, reply, query)
            for path, handler, summary, reply, query in (
                ("search", self._search, "Find batches, newest first.", Found, SearchQuery),
                (
                    "overview/{address}",
                    self._overview,
                    "Summarise a batch.",
                    Overview,
                    OverviewQuery,
                ),
                (
                    "attempts/{address}",
                    self._attempts,
                    "List every attempt as CSV.",
                    bytes,
                    AddressQuery,
                ),
            )
        ]

    def _totals(self, batch: int, running: UsageTotals) -> UsageTotals:
        totals = self._view.ledger.usage.of_batch(batch)
        totals.update({at: amounts for at, amounts in running.items() if at.batch == batch})
        return totals

    def _summary(self, status: Status, totals: UsageTotals) -> Summary:
        counts, names, rate = status.counts, {step.name for step in status.steps}, None
        if status.address == str(status.id) and (counts.running or not status.is_live):
            average = (counts.succeeded + counts.failed - status.cached) / (status.seconds or inf)
            rate = self._throughputs.jobs_per_second(self._view.state, status.id) or average or None
        is_moving = counts.unfinished and status.state == "running" and not status.obstacles
        seconds_left = None
        if is_moving and status.address == str(status.id):
            by_rate = counts.unfinished / rate if rate else None
            seconds_left = progress.seconds_left(self._view.ledger, status, by_rate, time.time())
        return Summary(
            status=status,
            jobs_per_second=rate,
            seconds_left=seconds_left,
            cost_millionths=sum(a.cost_millionths for at, a in totals.items() if at.step in names),
        )

    async def _search(self, request: Request) -> Response:
        query, view = query_of(request, SearchQuery), self._view
        permissions = permissions_of(request, view.ledger)
        projects = (
            [query.project] if permissions.sees_all or query.project else permissions.projects
        )
        find = partial(_find, query, [each for each in projects if permissions.sees(each)])
        is_narrow = query.text or query.state or query.owner or projects != [""]
        rows = await view.on_snapshot(find) if is_narrow else find(view.ledger)
        running, batches = budgets.running_totals(view.state), []
        for id_ in (row.id for row in rows[:_BATCHES_PER_PAGE]):
            # Read the batch again, because it may have changed or been removed since the search.
            if row := view.ledger.batches.get(id_):
                status = self._status_service.status(whole_batch(view.ledger, row))
                batches.append(self._summary(status, self._totals(id_, running)))
        has_more = len(rows) > _BATCHES_PER_PAGE
        return as_json(Found(batches, rows[_BATCHES_PER_PAGE - 1].id if has_more else None))

    async def _overview(self, request: Request) -> Response:
        query, ledger = query_of(request, OverviewQuery), self._view.ledger
        causes, scope = await self._status_service.causes(scope_of(request, ledger))
        scope, status = await with_excerpts(
            self._view,
            request,
            scope,
            lambda now, excerpt: (now, self._status_service.status(now, causes, excerpt)),
        )
        totals = self._totals(status.id, budgets.running_totals(self._view.state))
        shown = _narrowed(scope, query)
        samples, is_whole = overview.samples(ledger, shown)
        return as_json(
            Overview(
                summary=self._summary(status, totals),
                at=time.time(),
                may_steer=permissions_of(request, ledger).controls(status.project),
                steps=list(overview.steps(ledger, shown, totals)),
                samples=samples,
                has_every_attempt=is_whole,
                advice=advice_on(scope, totals),
                traces=overview.traces(ledger, scope.parts[0]) if scope.is_job else [],
            )
        )

    async def _attempts(self, request: Request) -> Response:
        write = partial(write_attempts, scope_of(request, self._view.ledger))
        return streamed(await written_to_file(self._home, self._view, write), "text/csv")


def _find(query: SearchQuery, projects: list[str], ledger: LedgerReader) -> list[BatchRow]:
    rows = (row for p in projects for row in ledger.batches.search(query, p, _BATCHES_PER_PAGE + 1))
    return sorted(rows, key=lambda row: -row.id)


def _narrowed(scope: Scope, query: OverviewQuery) -> Scope:
    if query == OverviewQuery():
        return scope
    step, positions = scope.parts[0]
    if len(scope.parts) > 1:
        raise BadInput(
            f"start and stop need one range of jobs in one step, but {scope.address} has "
            f"{len(scope.parts):,} steps or ranges."
        )
    if not (positions := positions[query.start : query.stop]):
        raise BadInput(f"start and stop select none of the jobs of {scope.address}.")
    return scope._replace(parts=[JobRange(step, positions)])
