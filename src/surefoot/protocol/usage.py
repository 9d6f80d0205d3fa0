"""What was used and what it cost. Every figure is an integer, so sums are exact."""

from enum import StrEnum
from typing import Annotated

import msgspec
from msgspec import Meta

from surefoot.spec.money import MAX_PRICE_MILLIONTHS

GROUPINGS = ("day", "project", "user", "batch", "step", "pool")


class Kind(StrEnum):
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    """Or cancelled."""
    LOST = "lost"
    """With its node, or to an interruption or a preemption."""
    RUNNING = "running"
    IDLE = "idle"
    NEVER_STARTED = "never_started"


class Amounts(msgspec.Struct, gc=False):
    count: int = 0
    """Of attempts, or else of nodes."""
    milliseconds: int = 0
    cpu_milliseconds: int = 0
    """Reserved."""
    used_cpu_milliseconds: int = 0
    gpu_milliseconds: int = 0
    cost_millionths: int = 0
    peak_memory_bytes: int = 0

    def add(self, other: "Amounts", sign: int = 1) -> None:
        self.count += sign * other.count
        self.milliseconds += sign * other.milliseconds
        self.cpu_milliseconds += sign * other.cpu_milliseconds
        self.used_cpu_milliseconds += sign * other.used_cpu_milliseconds
        self.gpu_milliseconds += sign * other.gpu_milliseconds
        self.cost_millionths += sign * other.cost_millionths
        self.peak_memory_bytes = max(self.peak_memory_bytes, other.peak_memory_bytes)


class UsageRow(Amounts, kw_only=True):
    """What it is not grouped by, or does not have, is null."""

    kind: Kind
    day: str | None = None
    project: str | None = None
    user: str | None = None
    batch: int | None = None
    step: str | None = None
    pool: str | None = None


class Advice(msgspec.Struct):
    step: str
    resource: str
    asked: int | None
    """In bytes, or in millicpus. So are the next two."""
    measured: int
    suggested: int
    message: str


class Usage(msgspec.Struct):
    rows: list[UsageRow]
    advice: list[Advice]


class UsageQuery(msgspec.Struct, forbid_unknown_fields=True):
    by: str = "project"
    """With commas between."""
    address: str | None = None
    project: str | None = None
    user: str | None = None
    since: str | None = None
    until: str | None = None


class NewPrice(msgspec.Struct, forbid_unknown_fields=True):
    node_hour_millionths: Annotated[int, Meta(ge=0, le=MAX_PRICE_MILLIONTHS)]


class Price(msgspec.Struct, frozen=True):
    pool: str
    version: int
    since: float
    node_hour_millionths: int
