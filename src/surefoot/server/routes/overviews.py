"""The routes that search for batches and summarise a batch."""

import time
from functools import partial
from math import inf

from starlette.requests import Request
from starlette.responses import Response

from surefoot.core.costs import budgets
from surefoot.core.model.usage import UsageTotals
from surefoot.core.search import Match
from surefoot.errors import BadInput
from surefoot.home import Home
from surefoot.ledger.addresses import JobRange, Scope, whole_batch
from surefoot.ledger.tables.search import BatchFilter
from surefoot.protocol.overviews import Found, Overview, OverviewQuery, SearchQuery, Summary
from surefoot.protocol.queries import AddressQuery
from surefoot.protocol.states import UNFINISHED, UNSUCCESSFUL, Action
from surefoot.protocol.views import Status
from surefoot.server.auth.permissions import permissions_of, scope_of
from surefoot.server.batches import search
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

_IDLE_PERIODS_SHOWN = 1000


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
                ("search", self._search, "Find batches, best match first.", Found, SearchQuery),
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
            if status.is_live and status.idle_seconds:
                average = 0  # A retry or a redo undoes jobs, but not the time that they took.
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
        wanted = search.filter_of(query, permissions)
        addressed = search.addressed_by(query.text, view.ledger, permissions)
        part = None
        if addressed.scope and addressed.scope.address != str(addressed.batch) and not query.before:
            part = self._status_service.status(addressed.scope)
        find = partial(search.find_page, query, wanted, addressed.batch)
        is_narrow = query.text or wanted != BatchFilter()
        hits, before = await view.on_snapshot(find) if is_narrow else find(view.ledger)
        found = Found([], before, part, addressed.problem)
        running = budgets.running_totals(view.state)
        for id_, match in hits:
            # Read the batch again, because it may have changed or been removed since the search.
            if (row := view.ledger.batches.get(id_)) and permissions.sees(row.project):
                scope = whole_batch(view.ledger, row)
                status = self._status_service.status(scope)
                found.batches.append(self._summary(status, self._totals(id_, running)))
                is_controlled = permissions.controls(row.project)
                found.actions[id_] = _possible_actions(scope) if is_controlled else []
                if match in (Match.STEP_NAME, Match.COMMAND):
                    found.matched_in[id_] = "step" if match is Match.STEP_NAME else "command"
        return as_json(found)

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
        may_steer = permissions_of(request, ledger).controls(status.project)
        samples, is_whole = overview.samples(ledger, shown)
        return as_json(
            Overview(
                summary=self._summary(status, totals),
                at=time.time(),
                may_steer=may_steer,
                actions=overview.actions(ledger, self._view.state, scope, status)
                if may_steer
                else [],
                steps=list(overview.steps(ledger, shown, totals)),
                samples=samples,
                has_every_attempt=is_whole,
                advice=advice_on(scope, totals),
                traces=overview.traces(ledger, scope.parts[0]) if scope.is_job else [],
                idle_periods=ledger.batches.longest_idle_periods(status.id, _IDLE_PERIODS_SHOWN),
            )
        )

    async def _attempts(self, request: Request) -> Response:
        write = partial(write_attempts, scope_of(request, self._view.ledger))
        return streamed(await written_to_file(self._home, self._view, write), "text/csv")


def _possible_actions(scope: Scope) -> list[Action]:
    steps = [part.step for part in scope.parts]
    unfinished = [step for step in steps if any(map(step.count, UNFINISHED))]
    is_possible = {
        Action.RETRY: any(step.count(state) for step in steps for state in UNSUCCESSFUL),
        Action.PAUSE: any(not step.paused for step in unfinished),
        Action.RESUME: any(step.paused for step in unfinished),
        Action.CANCEL: bool(unfinished),
    }
    return [action for action in is_possible if is_possible[action]]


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
