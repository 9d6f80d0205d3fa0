"""The routes behind the contact sheet: the steps that make images, their frames, and thumbnails."""

from starlette.requests import Request
from starlette.responses import Response

from surefoot.errors import BadInput, NotFound
from surefoot.ledger import job_queries
from surefoot.ledger.addresses import JobRange
from surefoot.ledger.reader import LedgerReader
from surefoot.ledger.tables.steps import StepRow
from surefoot.protocol.frames import FramesPage, FramesQuery, ImageStep, ThumbnailQuery
from surefoot.protocol.queries import AddressQuery
from surefoot.server.auth.permissions import permissions_of, scope_of
from surefoot.server.frames import pages
from surefoot.server.frames.step_images import ResultImages, declares_images
from surefoot.server.frames.thumbnails import Thumbnails
from surefoot.server.http.bodies import as_json, query_of
from surefoot.server.http.endpoint import Endpoint
from surefoot.server.http.store_threads import store_failure
from surefoot.server.read_view import ReadView
from surefoot.server.routes.object_access import digest_in

_SIDES_IN_PIXELS = {"small": 400, "large": 2048}
_STEPS_SEARCHED = 200


class FrameApi:
    """The routes for frames and thumbnails."""

    def __init__(self, view: ReadView, thumbnails: Thumbnails) -> None:
        self._view = view
        self._thumbnails = thumbnails
        self._images = ResultImages()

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
        parts = scope_of(request, self._view.ledger).parts[:_STEPS_SEARCHED]
        steps = {part.step.id: part.step for part in parts}.values()

        def find(ledger: LedgerReader) -> Response:
            found = (step for step in steps if self._images.are_made_by(ledger, step))
            return as_json([_image_step(ledger, step) for step in found])

        # Reading a result can take long, because a directory may hold any number of files.
        if any(declares_images(self._view.ledger.specs.step(s.id).spec) is None for s in steps):
            return await self._view.on_snapshot(find)
        return find(self._view.ledger)

    async def _frames(self, request: Request) -> Response:
        query = query_of(request, FramesQuery)

        def find(ledger: LedgerReader) -> Response:
            scope = scope_of(request, ledger)
            if len(scope.parts) > 1:
                raise BadInput(f"frames belong to one step, but {scope.address} has several steps.")
            may_steer = permissions_of(request, ledger).controls(scope.batch.project)
            return as_json(pages.page(ledger, scope.parts[0].step, self._images, query, may_steer))

        return await self._view.on_snapshot(find)

    async def _thumbnail(self, request: Request) -> Response:
        digest, size = digest_in(request), query_of(request, ThumbnailQuery).size
        if permissions_of(request, self._view.ledger).unreadable([digest]):
            raise NotFound(f"the store has no object {digest}.")
        try:
            thumbnail = await self._thumbnails.get(digest, _SIDES_IN_PIXELS[size])
        except OSError as error:
            raise store_failure(error) from None
        return Response(thumbnail, media_type="application/octet-stream")


def _image_step(ledger: LedgerReader, step: StepRow) -> ImageStep:
    status = job_queries.step_status(ledger, [JobRange(step, range(step.total))])
    return ImageStep(f"{step.batch}/{step.name}", status.counts)
