"""The five TES operations. Each calls the server's own API with the caller's identity."""

import asyncio
from collections.abc import Awaitable, Callable
from functools import partial
from itertools import zip_longest
from typing import Annotated, Any

import msgspec
from msgspec import Meta
from starlette.requests import Request
from starlette.responses import Response
from starlette.types import ASGIApp

from surefoot.bridges.tes import submitting, views
from surefoot.errors import BadInput, NotFound
from surefoot.protocol import codec
from surefoot.protocol.documents import Documented
from surefoot.protocol.tes import StoredTask, TesState, TesTask
from surefoot.protocol.views import Receipt, Steered
from surefoot.server.http import endpoint
from surefoot.server.http.bodies import as_json, body_of, query_of
from surefoot.server.http.endpoint import Endpoint, caller_of
from surefoot.server.http.internal_client import InternalClient, Refused
from surefoot.spec.config import Config
from surefoot.spec.text import quoted
from surefoot.version import VERSION

_CURRENT, _OLDER = "/ga4gh/tes/v1", "/v1"
_PAGE_SIZE = 256
_ABOUT = "Batch compute that never loses track of a job"


class _TaskQuery(msgspec.Struct):
    view: views.View = "MINIMAL"
    name_prefix: str = ""
    state: TesState | None = None
    page_size: Annotated[int, Meta(ge=0, lt=2048)] = _PAGE_SIZE
    page_token: Annotated[str, Meta(pattern=r"\A[0-9]{0,15}\Z")] = ""


class _TesRequest:
    def __init__(self, request: Request, api: InternalClient, config: Config) -> None:
        self._request = request
        self._api = api
        self._roots = config.tes_roots
        self._is_older = not request.url.path.startswith(_CURRENT)

    async def service_info(self) -> object:
        storage = [
            *(f"file://{root}" for root in self._roots),
            "s3://",
            "gs://",
            "az://",
            "https://",
        ]
        if self._request.url.path.endswith("/tasks/service-info"):
            return {"name": "Surefoot", "doc": _ABOUT, "storage": storage}
        return {
            "id": "surefoot",
            "name": "Surefoot",
            "description": _ABOUT,
            "type": {"group": "org.ga4gh", "artifact": "tes", "version": "1.1.0"},
            "organization": {
                "name": self._request.url.hostname,
                "url": str(self._request.base_url),
            },
            "version": VERSION,
            "storage": storage,
            "tesResources_backend_parameters": submitting.PARAMETERS,
        }

    async def create(self) -> object:
        spec = submitting.submission(
            await body_of(self._request, TesTask), self._roots, self._is_older
        )
        key = self._request.headers.get("idempotency-key", "")
        return {"id": str((await self._api.post("batches", Receipt, spec, key)).status.id)}

    async def _find(self) -> Documented:
        id_ = self._request.path_params["id"]
        try:
            if id_.isascii() and id_.isdecimal():
                return await self._api.get(f"documents/{id_}", Documented)
        except Refused as refusal:
            if refusal.status not in (400, 404):
                raise
        raise NotFound(f"there is no task {quoted(id_)}.")

    async def get(self) -> object:
        view = query_of(self._request, _TaskQuery).view
        return await views.describe(self._api, await self._find(), view, self._is_older)

    async def cancel(self) -> object:
        if (status := (await self._find()).status).is_live:
            await self._api.post(f"cancel/{status.id}", Steered)
        return {}

    async def search(self) -> object:
        query, given = query_of(self._request, _TaskQuery), self._request.query_params.getlist
        if len(given("tag_value")) > len(given("tag_key")):
            raise BadInput("the query has more tag_value parameters than tag_key parameters.")
        tags = [*zip_longest(given("tag_key"), given("tag_value"), fillvalue="")]
        tasks: list[dict[str, Any]] = []
        before, most = query.page_token, query.page_size or _PAGE_SIZE
        while page := await self._api.get("documents", list[Documented], before=before):
            for each in page:
                if await self._matches(each, query, tags):
                    if len(tasks) == most:
                        return {"tasks": tasks, "next_page_token": tasks[-1]["id"]}
                    tasks.append(await views.describe(self._api, each, query.view, self._is_older))
            before = str(page[-1].status.id)
            await asyncio.sleep(0)  # Let other requests run during a long search.
        return {"tasks": tasks}

    async def _matches(
        self, found: Documented, query: _TaskQuery, tags: list[tuple[str, str]]
    ) -> bool:
        if query.name_prefix or tags:
            task = codec.decode(found.document.encode(), StoredTask).task
            own = task.tags or {}
            if not (task.name or "").startswith(query.name_prefix) or not all(
                key in own and value in ("", own[key]) for key, value in tags
            ):
                return False
        return not query.state or query.state == await views.state_of(
            self._api, found, self._is_older
        )


def application(api: ASGIApp, config: Config) -> ASGIApp:
    async def handle(
        operation: Callable[[_TesRequest], Awaitable[object]], request: Request
    ) -> Response:
        try:
            return as_json(
                await operation(
                    _TesRequest(request, InternalClient(api, caller_of(request)), config)
                )
            )
        except Refused as refusal:
            return as_json({"error": str(refusal)}, refusal.status)

    operations = (
        ("GET", "service-info", _TesRequest.service_info),
        ("GET", "tasks/service-info", _TesRequest.service_info),
        ("GET", "tasks", _TesRequest.search),
        ("POST", "tasks", _TesRequest.create),
        ("POST", "tasks/{id}:cancel", _TesRequest.cancel),
        ("GET", "tasks/{id}", _TesRequest.get),
    )
    return endpoint.application(
        [
            Endpoint(f"{method} {base}/{path}", partial(handle, operation), "", object)
            for base in (_CURRENT, _OLDER)
            for method, path, operation in operations
        ]
    )
