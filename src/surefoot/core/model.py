"""Live work, as the core holds it. Ended batches, jobs and attempts are only in the ledger."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass, field
from heapq import heappop
from typing import NamedTuple

from surefoot.core.intervals import Intervals
from surefoot.spec.settings import Settings
from surefoot.wire.link import Ended
from surefoot.wire.resources import Resources
from surefoot.wire.states import UNFINISHED, BatchState, JobState, NodeState, Reason
from surefoot.wire.views import Counts


class Standing(NamedTuple):
    """A job's state, and why it is in it."""

    state: JobState
    reason: Reason | None = None


READY = Standing(JobState.READY)
RUNNING = Standing(JobState.RUNNING)


class Wait(NamedTuple):
    """Why placement last passed over a step."""

    reason: Reason
    demand: Resources
    behind: Step | None = None


@dataclass(slots=True, eq=False, repr=False)
class Batch:
    id: int
    steps: list[Step] = field(default_factory=list)
    unfinished: int = 0
    ended_at: float | None = None
    sequence: int = 0
    """Counts what has happened in it, so that its history needs no clock to stay in order."""
    # For fair turns, in node-seconds: what it has had, and what its live attempts should take.
    served: float = 0.0
    expected: float = 0.0
    running_share: float = 0.0

    def next_sequence(self) -> int:
        self.sequence += 1
        return self.sequence


@dataclass(slots=True, eq=False, repr=False)
class Step:
    id: int
    batch: Batch
    name: str
    total: int
    settings: Settings
    counts: dict[JobState, int]
    paused: bool = False
    cancelled: bool = False
    spans: defaultdict[Standing, Intervals] = field(default_factory=lambda: defaultdict(Intervals))
    """The jobs that were never handed out. They have no object and no row."""
    jobs: dict[int, Job] = field(default_factory=dict)
    """The unfinished jobs that were, by position."""
    requeued: list[int] = field(default_factory=list)
    """A heap of the positions in `jobs` that became ready; stale ones are skipped."""
    handed_out: int = 0
    typical_seconds: float | None = None
    ready_since: float = 0.0
    wait: Wait | None = None

    @property
    def address(self) -> str:
        return f"{self.batch.id}/{self.name}"

    @property
    def unfinished(self) -> int:
        return sum(self.counts[state] for state in UNFINISHED)

    @property
    def has_given_up(self) -> bool:
        limit = self.settings.max_failures
        return limit is not None and self.counts[JobState.FAILED] >= limit

    def next_requeued(self) -> Job | None:
        while self.requeued:
            job = self.jobs.get(self.requeued[0])
            if job and job.is_queued:
                return job
            heappop(self.requeued)
        return None

    def demand(self, job: Job | None = None) -> Resources:
        settings = self.settings
        memory_bytes = settings.memory_bytes or 0
        if job and job.memory_bytes and settings.max_memory_bytes:
            memory_bytes = max(memory_bytes, min(job.memory_bytes, settings.max_memory_bytes))
        return Resources(settings.millicpus, memory_bytes, settings.gpus, settings.disk_bytes or 0)


@dataclass(slots=True, eq=False, repr=False)
class Job:
    step: Step
    position: int
    standing: Standing = READY
    attempt: Attempt | None = None
    attempts_made: int = 0
    failures: int = 0
    losses: int = 0
    memory_bytes: int | None = None
    """Set once an out-of-memory kill has raised it above the step's."""
    result: int | None = None
    output_sequence: int | None = None
    ready_at: float = 0.0
    """When it became ready or, while it waits to be retried, when it will."""

    @property
    def is_queued(self) -> bool:
        return self.standing == READY and self.attempt is None


@dataclass(slots=True, eq=False, repr=False)
class Attempt:
    id: int
    job: Job
    node: Node
    number: int
    demand: Resources
    held_since: float | None = None
    """Set while it waits on its node for a slot."""
    recalled: bool = False
    stop: Standing | None = None
    """Set once it is told to stop: what its job becomes, unless it had already succeeded."""
    started_at: float | None = None
    started_sequence: int | None = None
    ending: Ended | None = None
    ended_at: float | None = None
    ended_sequence: int | None = None
    share: float = 0.0
    expected: float = 0.0
    counted_since: float = 0.0


@dataclass(slots=True, eq=False, repr=False)
class Node:
    id: str
    name: str
    pool: str
    capacity: Resources
    started_at: float
    state: NodeState = NodeState.UNREACHABLE
    position: int = 0
    """How much of its stream of reports has been applied."""
    attempts: dict[int, Attempt] = field(default_factory=dict)
    reserved: Resources = field(default_factory=Resources)
    token: int | None = None
    """Names its link, while it has one."""
    closing: bool = False
    silent_seconds: float = 0.0
    impaired_by: str | None = None
    reason: Reason | None = None
    evidence: str | None = None
    ended_at: float | None = None

    @property
    def takes_work(self) -> bool:
        return self.state is NodeState.READY and not self.closing

    def in_use(self) -> Resources:
        started = (attempt for attempt in self.attempts.values() if attempt.started_at is not None)
        return sum((attempt.demand for attempt in started), Resources())


def batch_state(counts: Counts, cancelled: bool, paused: bool) -> BatchState:
    """Derive the state of a batch or a step, so that it cannot drift from its jobs."""
    if counts.unfinished:
        if cancelled:
            return BatchState.CANCELLING
        return BatchState.PAUSED if paused else BatchState.RUNNING
    if not counts.unsuccessful:
        return BatchState.SUCCEEDED
    if cancelled or (counts.cancelled and not counts.failed):
        return BatchState.CANCELLED
    return BatchState.FAILED
