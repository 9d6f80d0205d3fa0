"""The routes that let a bridge, such as TES, find the batches that it has submitted."""

from starlette.requests import Request
from starlette.responses import Response

from surefoot.errors import NotFound
from surefoot.ledger.addresses import whole_batch
from surefoot.ledger.drivers.base import Row
from surefoot.protocol.addresses import parse_address
from surefoot.protocol.documents import Documented, DocumentsQuery
from surefoot.server.auth.permissions import permissions_of
from surefoot.server.batches.status import StatusService
from surefoot.server.commit_loop import CommitLoop
from surefoot.server.http.bodies import as_json, query_of
from surefoot.server.http.endpoint import Endpoint

_PER_PAGE = 32


class DocumentApi:
    """The routes that return batches with the task documents that a bridge stored in them."""

    def __init__(self, commits: CommitLoop, status_service: StatusService) -> None:
        self._commits = commits
        self._status_service = status_service

    def endpoints(self) -> list[Endpoint]:
        some = "The newest batches that came as TES tasks."
        return [
            Endpoint("GET /v1/documents", self._list, some, list[Documented], DocumentsQuery),
            Endpoint(
                "GET /v1/documents/{batch}",
                self._one,
                "Give one batch that a bridge has submitted.",
                Documented,
            ),
        ]

    def _view(self, batch: Row, user: str) -> Documented:
        reader = self._commits.reader
        scope = whole_batch(reader.database, batch)
        if not (document := reader.specs.step(scope.parts[0].step["id"]).context.document):
            raise NotFound(f"batch {batch['id']} did not come as a task.")
        scope = scope._replace(parts=[scope.parts[0].only(0)])
        (job,) = self._status_service.jobs(scope, None, "").jobs
        private = document.private if batch["owner"] == user else None
        return Documented(self._status_service.status(scope), job, document.public, private)

    async def _one(self, request: Request) -> Response:
        permissions = permissions_of(request, self._commits.reader)
        batch = permissions.batch(parse_address(request.path_params["batch"]).batch)
        return as_json(self._view(batch, permissions.user))

    async def _list(self, request: Request) -> Response:
        permissions, database = (
            permissions_of(request, self._commits.reader),
            self._commits.database,
        )
        asked = {"before": query_of(request, DocumentsQuery).before or 1 << 53, "limit": _PER_PAGE}
        rows = (
            database.all("documented_batches", **asked)
            if permissions.is_admin
            else [
                row
                for project in permissions.projects
                for row in database.all("documented_batches_in", project=project, **asked)
            ]
        )
        rows.sort(key=lambda row: -row["id"])
        return as_json([self._view(row, permissions.user) for row in rows[:_PER_PAGE]])
