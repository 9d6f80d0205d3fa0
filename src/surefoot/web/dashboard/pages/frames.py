"""The contact sheet of a step that makes images, the large view of one frame, and thumbnails."""

import textwrap
from collections import Counter
from functools import partial
from typing import Annotated, Literal
from urllib.parse import urlencode

import msgspec
from msgspec.structs import asdict
from starlette.responses import RedirectResponse, Response

from surefoot.protocol.addresses import parse_address
from surefoot.protocol.frames import FRAMES_PER_PAGE, Frame, FramesPage, ImageStep
from surefoot.protocol.views import Status
from surefoot.server.http.internal_client import Refused
from surefoot.spec.items import CHUNK_NAMES
from surefoot.spec.text import shell_word
from surefoot.web.dashboard.request_context import RequestContext, refresh_seconds
from surefoot.web.rendering import render

# A digest names one content for ever, and a frame that is redone gets a new digest.
_KEPT_BY_BROWSER = {"Cache-Control": "private, max-age=604800, immutable"}
_PLACEHOLDER_COLUMNS = 26
_Unit = Literal["frame", "job", "image"]
"""What the numbers on a sheet count. A step with only one job counts that job's images."""


class _Place(msgspec.Struct):
    at: int | None = None
    image: int | None = None
    backwards: bool = False


class _Centering(msgspec.Struct):
    around: bool = False
    """Show the frames before the place too."""


class _ImageChoice(msgspec.Struct):
    nth: Annotated[int, msgspec.Meta(ge=1)] | None = None
    """In a step with one job, which of the job's images to go to, counting from 1."""


class Links:
    """Builds the links between a step's sheet and its frames. The links carry the selection."""

    def __init__(self, step: str, selected: str) -> None:
        self._step = step
        self.selected = selected

    def _to(self, view: str, frame: Frame | None, backwards: bool = False) -> str:
        query: dict[str, object] = {"at": frame.number, "image": frame.image} if frame else {}
        if backwards:
            query["backwards"] = "true"
        if self.selected:
            query["selected"] = self.selected
        return f"/ui/{view}/{self._step}" + (f"?{urlencode(query)}" if query else "")

    def sheet_from(self, frame: Frame | None) -> str:
        return self._to("frames", frame)

    def sheet_up_to(self, frame: Frame | None) -> str:
        return self._to("frames", frame, backwards=True)

    def sheet_around(self, frame: Frame) -> str:
        return f"{self.sheet_from(frame)}&around=true#frame-{frame.number}-{frame.image}"

    def large(self, frame: Frame) -> str:
        return self._to("frame", frame)


def label(unit: _Unit, frame: Frame) -> str:
    values = frame.values
    if unit == "frame":
        return (
            f"Frame {values['i']}"
            if "i" in values
            else f"Frames {values['first']}-{values['last']}"
        )
    hidden = CHUNK_NAMES[2:] if values.keys() >= set(CHUNK_NAMES) else ()
    named = (f"{name}={shell_word(value)}" for name, value in values.items() if name not in hidden)
    name = f"Job {frame.number}" if unit == "job" else f"Image {frame.image + 1}"
    return " ".join([name, *named])


def short_names(frames: list[Frame]) -> dict[str, str]:
    """Map each path to its file name, or to itself if another path has the same file name."""
    names = {frame.path: frame.path.rpartition("/")[2] for frame in frames}
    uses = Counter(names.values())
    return {path: name if uses[name] == 1 else path for path, name in names.items()}


async def _start_around(context: RequestContext, step: str, place: _Place) -> _Place:
    """Choose the first page if it has the place, and otherwise put the place in the middle."""
    query = asdict(place) | {"backwards": True, "limit": FRAMES_PER_PAGE}
    before = await context.api.get(f"frames/{step}", FramesPage, **query)
    if not before.previous:
        return _Place()
    middle = before.frames[len(before.frames) // 2]
    return _Place(at=middle.number, image=middle.image)


async def _image_steps(context: RequestContext, status: Status) -> list[ImageStep]:
    return await context.api.get(f"image-steps/{status.address}", list[ImageStep])


async def has_images(context: RequestContext, status: Status) -> bool:
    return bool(await _image_steps(context, status))


async def _page(context: RequestContext, template: str, status: Status, limit: int) -> Response:
    place, step = context.query(_Place), f"{status.id}/{status.steps[0].name}"
    if nth := context.query(_ImageChoice).nth:
        place = _Place(at=1, image=nth - 1)
    if context.query(_Centering).around:
        place = await _start_around(context, step, place)
    page = await context.api.get(f"frames/{step}", FramesPage, **asdict(place), limit=limit)
    unit: _Unit = "job" if status.total > 1 else "image"
    if page.is_numbered_by_range:
        unit = "frame"
    return context.page(
        template,
        refresh_seconds(status.is_live),
        status=status,
        step=step,
        page=page,
        place=place,
        links=Links(step, context.request.query_params.get("selected", "")),
        unit=unit,
        names=short_names(page.frames),
        label=partial(label, unit),
    )


async def sheet(context: RequestContext) -> Response:
    status = await context.api.get(f"status/{context.path_param('address')}", Status)
    if (number := parse_address(context.path_param("address")).job) is not None:
        return RedirectResponse(f"/ui/frames/{status.id}/{status.steps[0].name}?at={number}", 303)
    steps = await _image_steps(context, status)
    # What a step puts in a directory is not known until one of its jobs has a result.
    if len(status.steps) == 1 and (steps or not status.counts.succeeded):
        return await _page(context, "frames", status, FRAMES_PER_PAGE)
    if len(steps) == 1:
        return RedirectResponse(f"/ui/frames/{steps[0].address}", 303)
    return context.page("image_steps", refresh_seconds(status.is_live), status=status, steps=steps)


async def large_view(context: RequestContext) -> Response:
    status = await context.api.get(f"status/{context.path_param('address')}", Status)
    if len(status.steps) > 1 or parse_address(status.address).job is not None:
        return await sheet(context)
    return await _page(context, "frame", status, 1)


async def thumbnail(context: RequestContext) -> Response:
    """Send a thumbnail, or else a picture of the words that say why there is none."""
    path = f"thumbnails/{context.path_param('digest')}"
    size = context.request.query_params.get("size")
    try:
        picture = await context.api.read(path, size=size)
    except Refused as refusal:
        lines = textwrap.wrap(f"No preview: {refusal}", _PLACEHOLDER_COLUMNS, max_lines=5)
        status = 404 if refusal.status == 404 else 200
        return Response(render("no_thumbnail", lines=lines), status, media_type="image/svg+xml")
    return Response(picture, 200, _KEPT_BY_BROWSER, "image/webp")
