"""The routes that sort jobs into a table, and choose the points of a plot."""

import asyncio
import time
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager, nullcontext
from typing import IO, TypeVar

from starlette.requests import Request
from starlette.responses import Response

from surefoot.home import Home
from surefoot.ledger.addresses import Scope
from surefoot.ledger.job_scan import JobScan
from surefoot.ledger.reader import LedgerReader
from surefoot.protocol.job_tables import (
    Examples,
    JobTable,
    JobTableQuery,
    PlotData,
    PlotQuery,
    RowsQuery,
    SortedQuery,
)
from surefoot.server.auth.permissions import permissions_of, scope_of
from surefoot.server.batches.status import StatusService
from surefoot.server.http.bodies import as_json, query_of, scratch, streamed
from surefoot.server.http.endpoint import Endpoint
from surefoot.server.http.large_replies import written_to_file
from surefoot.server.read_view import ReadView
from surefoot.server.reports import job_table, plot_points

T = TypeVar("T")
_MANY_JOBS = 20_000


class JobTableApi:
    """The routes for tables and plots of jobs. Each reads a snapshot in a thread."""

    def __init__(self, home: Home, view: ReadView, status_service: StatusService) -> None:
        self._home = home
        self._view = view
        self._status_service = status_service
        # Long reads take turns, so that they do not starve the server's loop or use up its threads.
        self._long_read = asyncio.Lock()

    def endpoints(self) -> list[Endpoint]:
        return [
            Endpoint(f"GET /v1/{name}/{{address}}", handler, summary, reply, query)
            for name, handler, summary, reply, query in (
                ("table", self._table, "List jobs, sorted by any column.", JobTable, JobTableQuery),
                ("table-csv", self._csv, "List every job as CSV.", bytes, SortedQuery),
                ("columns", self._columns, "Give examples of each column.", Examples, RowsQuery),
                ("plot", self._plot, "List the points of a plot.", PlotData, PlotQuery),
            )
        ]

    def _turn(self, scope: Scope, reads_all: bool) -> AbstractAsyncContextManager[object]:
        is_long = reads_all and sum(len(part.positions) for part in scope.parts) > _MANY_JOBS
        return self._long_read if is_long else nullcontext()

    async def _read(
        self, scope: Scope, query: RowsQuery, read: Callable[[JobScan], T], reads_all: bool
    ) -> T:
        def run(snapshot: LedgerReader) -> T:
            return read(job_table.scan_of(snapshot, scope, query))

        async with self._turn(scope, reads_all):
            return await self._view.on_snapshot(run)

    async def _table(self, request: Request) -> Response:
        query, scope = query_of(request, JobTableQuery), scope_of(request, self._view.ledger)
        table, parts = await self._read(
            scope, query, lambda scan: job_table.page(scan, query, time.time()), bool(query.sort)
        )
        table.may_steer = permissions_of(request, self._view.ledger).controls(scope.batch.project)
        for part, job in zip(parts, table.jobs, strict=True):
            self._status_service.add_live_details(part, job)
        return as_json(table)

    async def _columns(self, request: Request) -> Response:
        query, scope = query_of(request, RowsQuery), scope_of(request, self._view.ledger)
        return as_json(await self._read(scope, query, job_table.examples, reads_all=False))

    async def _plot(self, request: Request) -> Response:
        query, scope = query_of(request, PlotQuery), scope_of(request, self._view.ledger)
        data = await self._read(
            scope, query, lambda scan: plot_points.points(scan, query, time.time()), True
        )
        return as_json(data)

    async def _csv(self, request: Request) -> Response:
        query, scope = query_of(request, SortedQuery), scope_of(request, self._view.ledger)

        def write(to: IO[bytes], snapshot: LedgerReader) -> None:
            with scratch(self._home) as waiting:
                scan = job_table.scan_of(snapshot, scope, query)
                job_table.write_table(scan, query.sort, time.time(), waiting, to)

        async with self._turn(scope, reads_all=True):
            return streamed(await written_to_file(self._home, self._view, write), "text/csv")
