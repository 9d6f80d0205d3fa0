"""Batches at a glance. No answer here grows with the number of jobs."""

from typing import Annotated, Literal

import msgspec
from msgspec import Meta

from surefoot.protocol.states import Reason
from surefoot.protocol.usage import Advice, Amounts
from surefoot.protocol.views import Counts, Status

_Number = Annotated[int, Meta(ge=0, le=1 << 53)]
_Text = Annotated[str, Meta(max_length=200, pattern=r"\A[^\x00]*\Z")]
Standing = Literal["", "live", "succeeded", "unsuccessful"]


class Summary(msgspec.Struct, kw_only=True):
    status: Status
    jobs_per_second: float | None
    """Lately or, once the batch has ended, on average. Cached jobs do not count."""
    seconds_left: float | None
    cost_millionths: int


class SearchQuery(msgspec.Struct, forbid_unknown_fields=True):
    text: _Text = ""
    """A batch's number, or a part of its name, or of a step's name or command."""
    state: Standing = ""
    project: _Text = ""
    owner: _Text = ""
    before: _Number = 0


class Found(msgspec.Struct):
    batches: list[Summary]
    before: int | None
    """To ask for the older ones."""


class OverviewQuery(msgspec.Struct, forbid_unknown_fields=True):
    """It narrows the grid and the samples of a step to some of its positions."""

    start: _Number = 0
    stop: _Number = 1 << 53


class Cell(msgspec.Struct, array_like=True, gc=False):
    first: int
    last: int
    """The numbers of its first and last jobs."""
    counts: Counts


class Grid(msgspec.Struct):
    start: int
    jobs_per_cell: int
    cells: list[Cell]


class StepOverview(msgspec.Struct, kw_only=True):
    name: str
    after: dict[str, bool]
    """The steps that it waits for, each with whether that one has to succeed."""
    is_paused: bool
    priority: int
    millicpus: int
    memory_bytes: int | None
    used: Amounts
    """By its attempts that have ended."""
    grid: Grid | None
    """Of many steps, only those that most need a look have one."""


class Sample(msgspec.Struct, array_like=True, gc=False):
    step: str
    job: int
    node: str
    started_at: float
    ended_at: float | None
    reason: Reason | None
    cpu_seconds: float | None
    peak_memory_bytes: int | None
    peak_memory_is_bound: bool


class Trace(msgspec.Struct):
    """An attempt's average CPU and highest memory in each of equal times, to about 3%."""

    attempt: int
    seconds_each: int
    millicpus: list[int]
    memory_bytes: list[int]


class Overview(msgspec.Struct, kw_only=True):
    summary: Summary
    at: float
    may_steer: bool
    steps: list[StepOverview]
    samples: list[Sample]
    """The attempts of evenly spaced jobs, and of the first that are running or have failed."""
    has_every_attempt: bool
    advice: list[Advice]
    traces: list[Trace]
    """Only for a job."""
