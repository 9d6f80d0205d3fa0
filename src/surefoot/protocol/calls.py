"""The requests by which a client adds function calls to a batch, and learns how they end."""

from typing import Annotated

import msgspec
from msgspec import Meta

from surefoot.protocol.states import JobState
from surefoot.spec.calls import CallPage, Piece

_Position = Annotated[int, Meta(ge=0, le=1 << 40)]


class AddedCalls(msgspec.Struct, forbid_unknown_fields=True):
    """Calls to add at the ends of open steps: each a step's name and its next page."""

    pages: Annotated[list[tuple[str, CallPage]], Meta(min_length=1)]


class AwaitedStep(msgspec.Struct, forbid_unknown_fields=True):
    """The calls of one step that a client wants to hear about."""

    positions: list[tuple[_Position, _Position]]
    """The start and the stop of each range. A range may go past the end of the step."""
    running: list[_Position] | None = None
    """The calls that are known to have started. If this is None, starts are not news."""


class Awaited(msgspec.Struct, forbid_unknown_fields=True):
    """A request for news of some calls."""

    steps: dict[str, AwaitedStep]
    step_count: int | None = None
    """If this is set, it is news that the batch has another number of steps."""


class Unsuccessful(msgspec.Struct, array_like=True, gc=False):
    """A call that has ended without a value."""

    position: int
    state: JobState
    raised: bytes | None
    """The pickle of the exception that the function raised, and of its traceback."""


class StepNews(msgspec.Struct):
    """What has become of the awaited calls of one step."""

    total: int
    started: list[int] = []
    values: list[tuple[int, Piece]] = []
    unsuccessful: list[Unsuccessful] = []

    @property
    def is_empty(self) -> bool:
        return not (self.started or self.values or self.unsuccessful)


class CallNews(msgspec.Struct):
    """The reply to `Awaited`. It leaves out any step that the batch does not have."""

    steps: dict[str, StepNews]
    step_count: int
