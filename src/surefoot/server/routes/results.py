"""The routes for results: a list of them, one archive of them all, and what made them."""

import time
from collections.abc import Callable
from functools import partial
from typing import IO

from starlette.requests import Request
from starlette.responses import Response

from surefoot.core.files.result_archives import shortfall, states_without_results, why_no_crate
from surefoot.errors import Incomplete, NotFound
from surefoot.home import Home
from surefoot.ledger import job_queries
from surefoot.ledger.addresses import Scope
from surefoot.ledger.reader import LedgerReader
from surefoot.protocol import results
from surefoot.protocol.results import ResultKind
from surefoot.server.auth.permissions import permissions_of, scope_of
from surefoot.server.http.bodies import as_json, query_of
from surefoot.server.http.endpoint import Endpoint, caller_of
from surefoot.server.http.large_replies import written_to_file
from surefoot.server.read_view import ReadView
from surefoot.server.results import lineage, listing
from surefoot.server.results.archive_plan import Gaps, write_plan
from surefoot.server.results.totals import ResultCounter
from surefoot.storage.store import Store

_PlanWriter = Callable[[Gaps, IO[bytes], LedgerReader], None]


class ResultApi:
    """The routes that list, download and explain the results of jobs."""

    def __init__(self, home: Home, view: ReadView, store: Store) -> None:
        self._home = home
        self._view = view
        self._store = store
        self._counter = ResultCounter(view)

    def endpoints(self) -> list[Endpoint]:
        return [
            Endpoint(
                "GET /v1/results/{address}",
                self._list,
                "List and count the files that are the results of some jobs.",
                results.Results,
                results.ResultsQuery,
            ),
            Endpoint(
                "GET /v1/archive/{address}",
                self._archive,
                "Download the results of some jobs as one ZIP file.",
                bytes,
                results.ArchiveQuery,
            ),
            Endpoint(
                "GET /v1/crate/{batch}",
                self._crate,
                "Download a batch that has ended as a Workflow Run RO-Crate, in a ZIP file.",
                bytes,
                results.CrateQuery,
            ),
            Endpoint(
                "GET /v1/lineage/{address}",
                self._lineage,
                "Say what made a job's outputs, and which jobs made its inputs.",
                results.JobProvenance,
                results.InputsQuery,
            ),
        ]

    async def _list(self, request: Request) -> Response:
        ledger = self._view.ledger
        scope, query = scope_of(request, ledger), query_of(request, results.ResultsQuery)
        kinds = listing.kinds_at(ledger, scope)
        kind = query.kind or next(iter(kinds), None)
        status = job_queries.status(ledger, scope, 0)
        is_member = permissions_of(request, ledger).belongs_to(status.project)
        has_outputs = any(each is not ResultKind.STDOUT for each in kinds)
        found = results.Results(
            address=scope.address,
            kind=kind,
            kinds=kinds,
            totals=results.ResultTotals(is_exact=True),
            shortfall=shortfall(status.counts),
            states_without_results=states_without_results(status.counts),
            may_export=is_member and has_outputs and not why_no_crate(status),
            destinations=[],
            files=[],
            cursor=None,
        )
        if kind in (ResultKind.PUBLISHED, ResultKind.OUTPUTS):
            found.destinations = listing.destinations(ledger, scope)
        if kind:
            found.files, found.cursor = listing.page(ledger, scope, kind, query.cursor, query.limit)
            found.totals = await self._counter.totals(scope, kind)
        return as_json(found)

    async def _archive(self, request: Request) -> Response:
        ledger = self._view.ledger
        scope, query = scope_of(request, ledger), query_of(request, results.ArchiveQuery)
        kind = query.kind or next(iter(listing.kinds_at(ledger, scope)), None)
        if kind is None:
            raise NotFound(
                f"{scope.address} has no results: its jobs declare no outputs, and have printed "
                "nothing."
            )
        name = f"{kind}-of-a-selection" if scope.is_filtered else kind
        return await self._download(scope, name, partial(write_plan, scope, kind), query.partial)

    async def _crate(self, request: Request) -> Response:
        ledger, query = self._view.ledger, query_of(request, results.CrateQuery)
        scope = scope_of(request, ledger, request.path_params["batch"])
        permissions_of(request, ledger).must_see_environment(scope.batch.project, "export")
        from surefoot.server.results.crate_plan import write_crate_plan

        write = partial(write_crate_plan, scope, caller_of(request), time.time())
        return await self._download(scope, "crate", write, query.partial)

    async def _download(
        self, scope: Scope, name: str, write: _PlanWriter, may_be_partial: bool
    ) -> Response:
        # These imports are here so that they do not slow the server's start.
        from surefoot.server.http.zip_stream import ZipResponse
        from surefoot.server.results.archive import Archive

        gaps = Gaps()
        plan = await written_to_file(self._home, self._view, partial(write, gaps))
        archive = Archive(self._store, scope.address, plan, gaps)
        try:
            if may_be_partial or not gaps:
                await archive.check()
            if gaps and not may_be_partial:
                raise Incomplete(f"this download would be incomplete: {gaps.in_words()}.")
        except BaseException:
            plan.close()
            raise
        words = ["surefoot", *scope.address.split("/"), name]
        if gaps:
            words.append("incomplete")
        return ZipResponse(self._home, f"{'-'.join(words)}.zip", archive.members())

    async def _lineage(self, request: Request) -> Response:
        ledger = self._view.ledger
        scope, query = scope_of(request, ledger), query_of(request, results.InputsQuery)
        permissions = permissions_of(request, ledger)
        describe = partial(lineage.of_job, scope.single_job("provenance"), query.start)
        found = await self._view.on_snapshot(describe)
        if found.record and not permissions.belongs_to(scope.batch.project):
            found.record = found.record.without_env_values()
        return as_json(found)
