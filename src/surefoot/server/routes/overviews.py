"""The routes that search for batches and summarise a batch."""

import re
import time
from functools import partial
from math import inf

from starlette.requests import Request
from starlette.responses import Response

from surefoot.core.costs import budgets
from surefoot.core.costs.metering import Totals
from surefoot.errors import BadInput
from surefoot.home import Home
from surefoot.ledger.addresses import JobRange, Scope, whole_batch
from surefoot.ledger.drivers.base import Database, Row
from surefoot.ledger.usage import totals_from
from surefoot.protocol.overviews import Found, Overview, OverviewQuery, SearchQuery, Summary
from surefoot.protocol.queries import AddressQuery
from surefoot.protocol.views import Status
from surefoot.server.auth.permissions import permissions_of, scope_of
from surefoot.server.batches.logs import with_excerpts
from surefoot.server.batches.status import StatusService
from surefoot.server.commit_loop import CommitLoop
from surefoot.server.http.bodies import as_json, query_of, streamed
from surefoot.server.http.endpoint import Endpoint
from surefoot.server.reports import overview
from surefoot.server.reports.attempts_csv import write_attempts
from surefoot.server.reports.throughput import Throughputs
from surefoot.server.routes.usage import advice_on
from surefoot.server.snapshots import on_snapshot, written_out

_BATCHES_PER_PAGE = 25


class OverviewApi:
    """The routes for batch search, overviews, and attempts as CSV."""

    def __init__(self, home: Home, commits: CommitLoop, status_service: StatusService) -> None:
        self._home = home
        self._commits = commits
        self._status_service = status_service
        self._throughputs = Throughputs(commits)

    def endpoints(self) -> list[Endpoint]:
        return [
            Endpoint(f"GET /v1/{path}", handler, summary, reply, query)
            for path, handler, summary, reply, query in (
                ("search", self._search, "Find batches, newest first.", Found, SearchQuery),
                ("overview/{address}", self._overview, "At a glance.", Overview, OverviewQuery),
                (
                    "attempts/{address}",
                    self._attempts,
                    "List every attempt as CSV.",
                    bytes,
                    AddressQuery,
                ),
            )
        ]

    def _totals(self, batch: int, running: Totals) -> Totals:
        totals = totals_from(self._commits.database.all("usage_of_batch", batch=batch))
        totals.update({at: amounts for at, amounts in running.items() if at.batch == batch})
        return totals

    def _summary(self, status: Status, totals: Totals) -> Summary:
        counts, names, rate = status.counts, {step.name for step in status.steps}, None
        if status.address == str(status.id) and (counts.running or not status.is_live):
            average = (counts.succeeded + counts.failed - status.cached) / (status.seconds or inf)
            rate = self._throughputs.jobs_per_second(status.id) or average or None
        is_moving = counts.unfinished and status.state == "running" and not status.obstacles
        return Summary(
            status=status,
            jobs_per_second=rate,
            seconds_left=counts.unfinished / rate if rate and is_moving else None,
            cost_millionths=sum(a.cost_millionths for at, a in totals.items() if at.step in names),
        )

    async def _search(self, request: Request) -> Response:
        query, commits = query_of(request, SearchQuery), self._commits
        permissions = permissions_of(request, commits.reader)
        projects = (
            [query.project] if permissions.is_admin or query.project else permissions.projects
        )
        find = partial(_find, query, [each for each in projects if permissions.sees(each)])
        is_narrow = query.text or query.state or query.owner or projects != [""]
        rows = await on_snapshot(commits, lambda: find) if is_narrow else find(commits.database)
        running, batches = budgets.running_totals(commits.state), []
        for id_ in (row["id"] for row in rows[:_BATCHES_PER_PAGE]):
            # Read the batch again, because it may have changed or been removed since the search.
            if row := commits.database.one("batch", id=id_):
                status = self._status_service.status(whole_batch(commits.database, row))
                batches.append(self._summary(status, self._totals(id_, running)))
        has_more = len(rows) > _BATCHES_PER_PAGE
        return as_json(Found(batches, rows[_BATCHES_PER_PAGE - 1]["id"] if has_more else None))

    async def _overview(self, request: Request) -> Response:
        query, reader = query_of(request, OverviewQuery), self._commits.reader
        causes, scope = await self._status_service.causes(scope_of(request, reader))
        scope, status = await with_excerpts(
            self._commits,
            request,
            scope,
            lambda now, excerpt: (now, self._status_service.status(now, causes, excerpt)),
        )
        reader = self._commits.reader
        totals = self._totals(status.id, budgets.running_totals(self._commits.state))
        shown = _narrowed(scope, query)
        samples, is_whole = overview.samples(reader, shown)
        return as_json(
            Overview(
                summary=self._summary(status, totals),
                at=time.time(),
                may_steer=permissions_of(request, reader).steers(status.project),
                steps=list(overview.steps(reader, shown, totals)),
                samples=samples,
                has_every_attempt=is_whole,
                advice=advice_on(scope, totals),
                traces=overview.traces(reader, scope.parts[0]) if scope.is_job else [],
            )
        )

    async def _attempts(self, request: Request) -> Response:
        write = partial(write_attempts, scope_of(request, self._commits.reader))
        return streamed(await written_out(self._home, self._commits, write), "text/csv")


def _find(query: SearchQuery, projects: list[str], database: Database) -> list[Row]:
    # Lowercase only ASCII letters, as both databases do.
    text = re.sub("[A-Z]+", lambda found: found[0].lower(), query.text.strip())
    asked = {
        "text": text,
        "pattern": f"%{re.sub('[!%_]', lambda found: '!' + found[0], text)}%",
        "state": query.state,
        "owner": query.owner,
        "before": query.before or 1 << 53,
        "limit": _BATCHES_PER_PAGE + 1,
    }
    rows = (row for p in projects for row in database.all("search_batches", project=p, **asked))
    return sorted(rows, key=lambda row: -row["id"])


def _narrowed(scope: Scope, query: OverviewQuery) -> Scope:
    if query == OverviewQuery():
        return scope
    step, positions = scope.parts[0]
    if len(scope.parts) > 1 or not (positions := positions[query.start : query.stop]):
        raise BadInput(f"start and stop must pick some jobs of one step of {scope.address}.")
    return scope._replace(parts=[JobRange(step, positions)])
