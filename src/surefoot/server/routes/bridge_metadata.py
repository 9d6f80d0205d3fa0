"""The routes that let a bridge, such as TES, find the batches that it has submitted."""

from collections.abc import Sequence

from starlette.requests import Request
from starlette.responses import Response

from surefoot.errors import NotFound
from surefoot.ledger.addresses import whole_batch
from surefoot.ledger.tables.batches import BatchRow
from surefoot.protocol import codec
from surefoot.protocol.addresses import parse_address
from surefoot.protocol.documents import Documented, DocumentsQuery
from surefoot.protocol.tes import StoredTask
from surefoot.server.auth.permissions import Permissions, permissions_of
from surefoot.server.batches.status import StatusService
from surefoot.server.http.bodies import as_json, query_of
from surefoot.server.http.endpoint import Endpoint
from surefoot.server.read_view import ReadView

_PER_PAGE = 32


class DocumentApi:
    """The routes that return batches with the task documents that a bridge stored in them."""

    def __init__(self, view: ReadView, status_service: StatusService) -> None:
        self._view = view
        self._status_service = status_service

    def endpoints(self) -> list[Endpoint]:
        some = "List the newest batches that were submitted as TES tasks."
        return [
            Endpoint("GET /v1/documents", self._list, some, list[Documented], DocumentsQuery),
            Endpoint(
                "GET /v1/documents/{batch}",
                self._one,
                "Return one batch that a bridge has submitted.",
                Documented,
            ),
        ]

    def _documented(self, batch: BatchRow, permissions: Permissions) -> Documented:
        ledger = self._view.ledger
        scope = whole_batch(ledger, batch)
        if not (document := ledger.specs.step(scope.parts[0].step.id).context.document):
            raise NotFound(f"batch {batch.id} was not submitted as a TES task.")
        scope = scope._replace(parts=[scope.parts[0].only(0)])
        (job,) = self._status_service.jobs(scope, None, "").jobs
        private = document.private if batch.owner == permissions.user else None
        public = document.public
        if not permissions.belongs_to(batch.project):
            public = _without_variables(public)
        return Documented(self._status_service.status(scope), job, public, private)

    async def _one(self, request: Request) -> Response:
        permissions = permissions_of(request, self._view.ledger)
        batch = permissions.batch(parse_address(request.path_params["batch"]).batch)
        return as_json(self._documented(batch, permissions))

    async def _list(self, request: Request) -> Response:
        permissions = permissions_of(request, self._view.ledger)
        before = query_of(request, DocumentsQuery).before
        projects: Sequence[str | None] = [None] if permissions.sees_all else permissions.projects
        rows = [
            row
            for project in projects
            for row in self._view.ledger.batches.with_documents(before, _PER_PAGE, project)
        ]
        rows.sort(key=lambda row: -row.id)
        return as_json([self._documented(row, permissions) for row in rows[:_PER_PAGE]])


def _without_variables(document: str) -> str:
    stored = codec.decode(document.encode(), StoredTask)
    for executor in stored.task.executors:
        executor.env = None
    return codec.encode(stored).decode()
