"""API types for recurring batches."""

from typing import Annotated, Literal

import msgspec
from msgspec import Meta

OverlapPolicy = Literal["skip", "queue", "replace", "allow"]
MissedPolicy = Literal["once", "skip", "all"]
ScheduleOutcome = Literal["submitted", "waiting", "overlapped", "missed", "refused"]


class Recurrence(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """When a recurring batch runs, and what to do about overlapping runs and missed times."""

    cron: Annotated[str, Meta(max_length=200)] = ""
    zone: Annotated[str, Meta(max_length=64)] = "UTC"
    overlap: OverlapPolicy = "skip"
    missed: MissedPolicy = "once"


class ScheduleProgress(msgspec.Struct):
    """When a schedule is next due, and what happened when it was last due."""

    next_at: float | None
    """None while the schedule is paused."""
    last_batch: int | None = None
    last_submitted_at: float | None = None
    last_due_at: float | None = None
    last_outcome: ScheduleOutcome | None = None
    last_message: str | None = None


class ScheduleView(msgspec.Struct):
    """A schedule, as the API shows it."""

    project: str
    name: str
    owner: str
    rule: Recurrence
    progress: ScheduleProgress
