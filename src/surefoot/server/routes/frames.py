"""The routes behind the contact sheet: the steps that make images, their frames, and thumbnails."""

from functools import partial

from starlette.requests import Request
from starlette.responses import Response

from surefoot.errors import BadInput, NotFound
from surefoot.ledger import job_queries
from surefoot.ledger.addresses import Scope
from surefoot.ledger.reader import LedgerReader
from surefoot.protocol.frames import FramesPage, FramesQuery, ImageStep, ThumbnailQuery
from surefoot.protocol.queries import AddressQuery
from surefoot.server.auth.permissions import permissions_of, scope_of
from surefoot.server.frames import pages
from surefoot.server.frames.step_images import makes_images
from surefoot.server.frames.thumbnails import Thumbnails
from surefoot.server.http.bodies import as_json, query_of
from surefoot.server.http.endpoint import Endpoint
from surefoot.server.read_view import ReadView
from surefoot.server.routes.object_access import digest_in, store_failure

_SIDES_IN_PIXELS = {"small": 400, "large": 2048}
_STEPS_SEARCHED = 200


class FrameApi:
    """The routes for frames and thumbnails."""

    def __init__(self, view: ReadView, thumbnails: Thumbnails) -> None:
        self._view = view
        self._thumbnails = thumbnails

    def endpoints(self) -> list[Endpoint]:
        return [
            Endpoint(
                "GET /v1/image-steps/{address}",
                self._image_steps,
                f"List the steps that make images, among the first {_STEPS_SEARCHED} steps.",
                list[ImageStep],
                AddressQuery,
            ),
            Endpoint(
                "GET /v1/frames/{address}",
                self._frames,
                "List a page of the images of a step, in order.",
                FramesPage,
                FramesQuery,
            ),
            Endpoint(
                "GET /v1/thumbnails/{digest}",
                self._thumbnail,
                "Fetch a smaller copy of a stored image, as WebP.",
                bytes,
                ThumbnailQuery,
            ),
        ]

    async def _image_steps(self, request: Request) -> Response:
        ledger = self._view.ledger
        return as_json(_image_steps(ledger, scope_of(request, ledger)))

    async def _frames(self, request: Request) -> Response:
        return await self._view.on_snapshot(partial(_frames, request))

    async def _thumbnail(self, request: Request) -> Response:
        digest, size = digest_in(request), query_of(request, ThumbnailQuery).size
        if permissions_of(request, self._view.ledger).unreadable([digest]):
            raise NotFound(f"the store has no object {digest}.")
        try:
            thumbnail = await self._thumbnails.get(digest, _SIDES_IN_PIXELS[size])
        except OSError as error:
            raise store_failure(error) from None
        return Response(thumbnail, media_type="application/octet-stream")


def _image_steps(ledger: LedgerReader, scope: Scope) -> list[ImageStep]:
    parts = {part.step.id: part for part in scope.parts[:_STEPS_SEARCHED]}
    return [
        ImageStep(
            f"{scope.batch.id}/{part.step.name}", job_queries.step_status(ledger, [part]).counts
        )
        for part in parts.values()
        if makes_images(ledger, part.step)
    ]


def _frames(request: Request, ledger: LedgerReader) -> Response:
    scope = scope_of(request, ledger)
    if len(scope.parts) > 1:
        raise BadInput(f"frames belong to one step, but {scope.address} has several steps.")
    may_steer = permissions_of(request, ledger).controls(scope.batch.project)
    query = query_of(request, FramesQuery)
    return as_json(pages.page(ledger, scope.parts[0].step, query, may_steer))
