"""The routes for provenance records: which records a submission needs, and what to export."""

from functools import partial

from starlette.requests import Request
from starlette.responses import Response

from surefoot.ledger.addresses import Scope
from surefoot.protocol import provenance
from surefoot.protocol.queries import AddressQuery, JobsQuery
from surefoot.server.auth.permissions import permissions_of, scope_of
from surefoot.server.files import records
from surefoot.server.http.bodies import as_json, body_of, query_of
from surefoot.server.http.endpoint import Endpoint
from surefoot.server.read_view import ReadView
from surefoot.server.results import recorded


class ProvenanceApi:
    """The routes that `export` and a submission with records use."""

    def __init__(self, view: ReadView) -> None:
        self._view = view

    def endpoints(self) -> list[Endpoint]:
        return [
            Endpoint(
                "POST /v1/cached-keys",
                self._cached_keys,
                "Say which of some cache keys have a result in a project's cache.",
                provenance.CachedKeys,
                body=provenance.RecordedKeys,
            ),
            Endpoint(
                "GET /v1/records/{address}",
                self._records,
                "List the provenance records of the jobs that have succeeded.",
                provenance.RecordsPage,
                JobsQuery,
            ),
            Endpoint(
                "GET /v1/definition/{address}",
                self._definition,
                "Get the workflow files and the parameters that a batch was submitted with.",
                provenance.Definition,
                AddressQuery,
            ),
        ]

    async def _cached_keys(self, request: Request) -> Response:
        asked, ledger = await body_of(request, provenance.RecordedKeys), self._view.ledger
        permissions = permissions_of(request, ledger)
        project = asked.project or permissions.default_project()
        permissions.must_submit(project)
        cached = list(ledger.results.cache_entries(project, asked.keys))
        return as_json(provenance.CachedKeys(records.server_id(ledger), project, cached))

    def _scope_to_export(self, request: Request) -> Scope:
        """Both the records and the workflow files have the values of the steps' variables."""
        ledger = self._view.ledger
        scope = scope_of(request, ledger)
        permissions_of(request, ledger).must_see_environment(scope.batch.project, "export")
        return scope

    async def _records(self, request: Request) -> Response:
        scope, cursor = self._scope_to_export(request), query_of(request, JobsQuery).cursor
        return as_json(await self._view.on_snapshot(partial(recorded.page, scope, cursor)))

    async def _definition(self, request: Request) -> Response:
        scope = self._scope_to_export(request)
        return as_json(await self._view.on_snapshot(partial(recorded.definition, scope.batch.id)))
