"""API types for usage and cost. Every figure is an integer, so sums are exact."""

from enum import StrEnum
from typing import Annotated

import msgspec
from msgspec import Meta

from surefoot.spec.money import MAX_PRICE_MILLIONTHS

GROUPINGS = ("day", "project", "user", "batch", "step", "pool")


class UsageKind(StrEnum):
    """What resources were spent on: attempts, by their outcome, or nodes that ran nothing."""

    SUCCEEDED = "succeeded"
    FAILED = "failed"
    """Also includes attempts that were cancelled."""
    LOST = "lost"
    """Attempts that were lost with their node, interrupted or preempted."""
    RUNNING = "running"
    IDLE = "idle"
    NEVER_STARTED = "never_started"


class Amounts(msgspec.Struct, gc=False):
    """Totals of time, resources and cost."""

    count: int = 0
    """The number of attempts or, for the kinds that describe nodes, the number of nodes."""
    milliseconds: int = 0
    cpu_milliseconds: int = 0
    """The CPU time that was reserved, whether or not it was used."""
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
    """One row of a usage report.

    A field is null if the report is not grouped by it, or if it does not apply to the row.
    """

    kind: UsageKind
    day: str | None = None
    project: str | None = None
    user: str | None = None
    batch: int | None = None
    step: str | None = None
    pool: str | None = None


class Advice(msgspec.Struct):
    """A suggestion to change how much of one resource a step asks for."""

    step: str
    resource: str
    asked: int | None
    """In bytes for memory, and in millicpus for CPUs.

    `measured` and `suggested` use the same unit.
    """
    measured: int
    suggested: int
    message: str


class Usage(msgspec.Struct):
    """A usage report, with suggestions for resource requests."""

    rows: list[UsageRow]
    advice: list[Advice]


class UsageQuery(msgspec.Struct, forbid_unknown_fields=True):
    """The filters and the grouping of a usage report."""

    by: str = "project"
    """A comma-separated list of names from `GROUPINGS`."""
    address: str | None = None
    project: str | None = None
    user: str | None = None
    since: str | None = None
    until: str | None = None


class NewPrice(msgspec.Struct, forbid_unknown_fields=True):
    """A request to set the hourly price of a pool's nodes."""

    node_hour_millionths: Annotated[int, Meta(ge=0, le=MAX_PRICE_MILLIONTHS)]


class Price(msgspec.Struct, frozen=True):
    """The hourly price of one of a pool's nodes, from a given time on."""

    pool: str
    version: int
    since: float
    node_hour_millionths: int
