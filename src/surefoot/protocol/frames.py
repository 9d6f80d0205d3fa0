"""The queries and replies of a step's contact sheet, and of thumbnails."""

from typing import Annotated, Literal

import msgspec
from msgspec import Meta

from surefoot.protocol.states import JobState
from surefoot.protocol.views import Counts
from surefoot.spec.files import File

_Number = Annotated[int, Meta(ge=-(1 << 53), le=1 << 53)]
FRAMES_PER_PAGE = 60


class FramesQuery(msgspec.Struct, forbid_unknown_fields=True):
    """The query for a page of a step's frames."""

    at: _Number | None = None
    """The number to start at. By default, the page is the first one, or the last if `backwards`."""
    image: Annotated[int, Meta(ge=0, le=1 << 53)] | None = None
    """Which of the images with that number to start at, counting from 0."""
    backwards: bool = False
    """Make the page end at this place, instead of starting there."""
    limit: Annotated[int, Meta(ge=1, le=200)] = FRAMES_PER_PAGE


class Frame(msgspec.Struct, kw_only=True):
    """One image of a step, or the place of an image that has not been made."""

    number: int
    """The number that names the frame's job in an address. In a chunk, each frame has its own."""
    image: int
    """The frame's index among the images that have the same number."""
    job: str
    state: JobState
    values: dict[str, str]
    path: str = ""
    """The path of the image. It is empty if the job does not declare the image by name."""
    file: File | None = None
    problem: Literal["not_made", "not_stored", "empty", "format", "too_large"] | None = None
    """Why there is no thumbnail, unless the job's state is the reason."""


class FramesPage(msgspec.Struct, kw_only=True):
    """Consecutive frames of a step, with the frames just before and after them."""

    frames: list[Frame]
    previous: Frame | None
    next: Frame | None
    is_numbered_by_range: bool
    """True if the numbers come from the step's range. Otherwise they count the step's jobs."""
    is_elsewhere: bool
    """True if the step has no such number as `at`, so that the page shows what is nearest."""
    may_steer: bool


class ImageStep(msgspec.Struct):
    """A step that makes images."""

    address: str
    counts: Counts


class ThumbnailQuery(msgspec.Struct, forbid_unknown_fields=True):
    """The query for a smaller copy of a stored image."""

    size: Literal["small", "large"] = "small"
