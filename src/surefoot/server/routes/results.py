"""The routes for results: a list of them, one archive of them all, and what made them."""

from functools import partial

from starlette.requests import Request
from starlette.responses import Response

from surefoot.core.files.result_archives import shortfall
from surefoot.errors import Incomplete, NotFound
from surefoot.home import Home
from surefoot.ledger import job_queries
from surefoot.protocol import results
from surefoot.protocol.results import ResultKind
from surefoot.server.auth.permissions import permissions_of, scope_of
from surefoot.server.http.bodies import as_json, query_of
from surefoot.server.http.endpoint import Endpoint
from surefoot.server.http.large_replies import written_to_file
from surefoot.server.read_view import ReadView
from surefoot.server.results import lineage, listing
from surefoot.server.results.archive_plan import Gaps, write_plan
from surefoot.server.results.totals import ResultCounter
from surefoot.storage.store import Store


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
        found = results.Results(
            address=scope.address,
            kind=kind,
            kinds=kinds,
            totals=results.ResultTotals(is_exact=True),
            shortfall=shortfall(job_queries.status(ledger, scope, 0).counts),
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
        gaps = Gaps()
        write = partial(write_plan, scope, kind, gaps)
        plan = await written_to_file(self._home, self._view, write)
        # These imports are here so that `zipfile` does not slow the server's start.
        from surefoot.server.http.zip_stream import ZipResponse
        from surefoot.server.results.archive import Archive

        archive = Archive(self._store, scope.address, plan, gaps)
        try:
            if query.partial or not gaps:
                await archive.check()
            if gaps and not query.partial:
                raise Incomplete(
                    f"the results of {scope.address} are incomplete: {gaps.in_words()}."
                )
        except BaseException:
            plan.close()
            raise
        words = ["surefoot", *scope.address.split("/"), kind.value]
        if scope.is_filtered:
            words.append("selection")
        if gaps:
            words.append("incomplete")
        return ZipResponse(self._home, f"{'-'.join(words)}.zip", archive.members())

    async def _lineage(self, request: Request) -> Response:
        ledger = self._view.ledger
        scope, query = scope_of(request, ledger), query_of(request, results.InputsQuery)
        permissions = permissions_of(request, ledger)
        describe = partial(lineage.of_job, scope.single_job("provenance"), query.start)
        found = await self._view.on_snapshot(describe)
        if not permissions.belongs_to(scope.batch.project):
            found.record = found.record.without_env_values()
        return as_json(found)
