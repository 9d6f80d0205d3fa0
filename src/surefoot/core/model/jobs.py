"""Live work, as the core holds it. Ended batches, jobs and attempts are only in the ledger."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass, field
from heapq import heappop
from typing import NamedTuple

from surefoot.core.jobs.bands import Bands
from surefoot.core.jobs.intervals import Intervals, SavedIntervals
from surefoot.core.model.nodes import Constraints, Node
from surefoot.core.model.tenancy import Account, Limit
from surefoot.protocol.link import Ended
from surefoot.protocol.resources import Resources
from surefoot.protocol.states import BatchState, JobState, Reason
from surefoot.protocol.views import Counts
from surefoot.spec.batch import groups_of
from surefoot.spec.edges import Edge, Need
from surefoot.spec.settings import GroupLimits, Settings


class JobStatus(NamedTuple):
    """A job's state, and why it is in it."""

    state: JobState
    reason: Reason | None = None


READY = JobStatus(JobState.READY)
RUNNING = JobStatus(JobState.RUNNING)
UPSTREAM = JobStatus(JobState.WAITING, Reason.UPSTREAM)
"""Where every job begins. It leaves within the round if it needs nothing."""
CHECKING = JobStatus(JobState.WAITING, Reason.CHECKING)
"""Its needs are met, and its files are yet to be looked up."""
SUPERSEDED = JobStatus(JobState.WAITING, Reason.SUPERSEDED)
"""Only for an attempt's `stop`: its inputs are being made again, so it cannot be the result."""
PREEMPTED = JobStatus(JobState.WAITING, Reason.PREEMPTED)
"""Only for an attempt's `stop`: its job goes back to the queue."""
STORE_FULL = JobStatus(JobState.FAILED, Reason.DISK_FULL)
"""As an attempt's `stop`: the store has no room for its log or its output."""
CACHED = JobStatus(JobState.SUCCEEDED, Reason.CACHED)
UPSTREAM_FAILED = JobStatus(JobState.SKIPPED, Reason.UPSTREAM_FAILED)


class BlockedReason(NamedTuple):
    """Why placement last passed over a step."""

    reason: Reason
    demand: Resources
    behind: Step | None = None
    group: Group | None = None
    constraints: Constraints | None = None
    limit: Limit | None = None


@dataclass(slots=True)
class Tally:
    successes: int = 0
    failures: int = 0


@dataclass(slots=True, eq=False, repr=False)
class PendingLookup:
    """Something that only a node can look up, and the jobs that wait to hear."""

    step: Step
    target: str
    is_image: bool
    variables: dict[str, str]
    waiting: dict[Step, Intervals] = field(default_factory=lambda: defaultdict(Intervals))


@dataclass(slots=True, eq=False, repr=False)
class Lane:
    steps: list[tuple[int, Step]] = field(default_factory=list)
    """A heap. Those that have left for another lane are skipped."""
    wait: BlockedReason | None = None


@dataclass(slots=True, eq=False, repr=False)
class Batch:
    id: int
    account: Account
    steps: list[Step] = field(default_factory=list)
    by_name: dict[str, Step] = field(default_factory=dict)
    groups: dict[str, Group] = field(default_factory=dict)
    after: dict[int, bool] = field(default_factory=dict)
    """The batches that it waits for, each with True if that has ended without succeeding."""
    has_webhook: bool = False
    unfinished: int = 0
    unsuccessful: int = 0
    unpublished: int = 0
    unanswerable: dict[str, str] = field(default_factory=dict)
    """Why nodes could not look these up. It is forgotten at a retry."""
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

    def add(self, step: Step) -> None:
        self.steps.append(step)
        self.by_name[step.name] = step
        if self.groups:
            for name in groups_of(step.name):
                if name in self.groups:
                    self.groups[name].add(step)

    def limit(self, name: str, limits: GroupLimits) -> Group:
        """Set a group's limits. Only a group that has had some is kept count of."""
        if name not in self.groups:
            self.groups[name] = Group(self, name, limits)
            for step in self.steps:
                if name in groups_of(step.name):
                    self.groups[name].add(step)
        self.groups[name].limits = limits
        return self.groups[name]


@dataclass(slots=True, eq=False, repr=False)
class Group:
    batch: Batch
    name: str
    limits: GroupLimits
    steps: list[Step] = field(default_factory=list)
    failed: int = 0
    assigned: int = 0

    @property
    def address(self) -> str:
        return f"{self.batch.id}/{self.name}".rstrip("/")

    @property
    def has_given_up(self) -> bool:
        return self.limits.max_failures is not None and self.failed >= self.limits.max_failures

    def add(self, step: Step) -> None:
        self.steps.append(step)
        step.groups.append(self)
        self.failed += step.counts[JobState.FAILED]
        self.assigned += step.assigned


class Dependency(NamedTuple):
    producer: Step
    consumer: Step
    need: Need
    bands: Bands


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
    always: bool = False
    has_file_checks: bool = False
    """Its jobs have files or a late glob, which must be looked up before they can run."""
    has_own_workdir: bool = False
    """Its jobs read the store. Others read the project, and so wait for publishing."""
    is_unexpanded: bool = False
    listed_in: int = -1
    """The generation in which its late glob was last found to give its items."""
    cached: int = 0
    fixed_constraints: Constraints = field(default_factory=Constraints)
    large_inputs: dict[int, dict[str, int]] = field(default_factory=dict)
    """Sizes by digest, for jobs that are ready. It is only a preference, so it is not saved."""
    groups: list[Group] = field(default_factory=list)
    needs: list[Dependency] = field(default_factory=list)
    dependants: list[Dependency] = field(default_factory=list)
    unfinished_at: Intervals = field(default_factory=Intervals)
    unsuccessful_at: Intervals = field(default_factory=Intervals)
    unpublished_at: Intervals = field(default_factory=Intervals)
    spans: defaultdict[JobStatus, SavedIntervals] = field(
        default_factory=lambda: defaultdict(SavedIntervals)
    )
    """The jobs that were never handed out. They have no object and no row."""
    jobs: dict[int, Job] = field(default_factory=dict)
    """The unfinished jobs that were, by position."""
    requeued: list[int] = field(default_factory=list)
    """A heap of the positions in `jobs` that became ready; stale ones are skipped."""
    needs_on_demand_node: list[int] = field(default_factory=list)
    """Likewise, those that wait for a steady node. They hold up no others."""
    short_of_room: list[tuple[int, int]] = field(default_factory=list)
    """Likewise, the `input_bytes` and positions of those that a node had no room for. The smallest
    comes first, so one that fits nowhere holds up none that would fit."""
    tallies: dict[Node, Tally] = field(default_factory=dict)
    """How its jobs have fared on each node, from its first failure on. It is not saved."""
    assigned: int = 0
    typical_seconds: float | None = None
    ready_since: float = 0.0
    lane: Lane | None = None

    @property
    def constraints(self) -> Constraints:
        settings, constraints = self.settings, self.fixed_constraints
        seconds = settings.timeout_seconds or 0.0
        if settings.pool or settings.labels or seconds:
            return constraints._replace(pool=settings.pool, labels=settings.labels, seconds=seconds)
        return constraints

    @property
    def wait(self) -> BlockedReason | None:
        return self.lane.wait if self.lane else None

    @property
    def address(self) -> str:
        return f"{self.batch.id}/{self.name}"

    @property
    def unfinished(self) -> int:
        return self.unfinished_at.count

    @property
    def queued(self) -> int:
        """The ready jobs that no node has been given."""
        return self.counts[JobState.READY] + self.counts[JobState.RUNNING] - self.assigned

    @property
    def has_given_up(self) -> bool:
        limit = self.settings.max_failures
        if limit is not None and self.counts[JobState.FAILED] >= limit:
            return True
        return not self.always and any(group.has_given_up for group in self.groups)

    def depend(self, edge: Edge) -> None:
        producer = self.batch.by_name[edge.producer]
        dependency = Dependency(producer, self, edge.need, Bands(edge.bands))
        self.needs.append(dependency)
        producer.dependants.append(dependency)

    def has_status_at(self, position: int, status: JobStatus) -> bool:
        job = self.jobs.get(position)
        return job.status == status if job else position in self.spans[status]

    def jobs_in(self, positions: range) -> list[Job]:
        if len(positions) < len(self.jobs):
            return [self.jobs[position] for position in positions if position in self.jobs]
        return [job for job in self.jobs.values() if job.position in positions]

    def first_in(self, heap: list[int]) -> Job | None:
        while heap:
            job = self.jobs.get(heap[0])
            is_queued = job and job.is_queued and not job.input_bytes
            if job and is_queued and job.is_moved == (heap is self.needs_on_demand_node):
                return job
            heappop(heap)
        return None

    def first_short_of_room(self) -> Job | None:
        while self.short_of_room:
            input_bytes, position = self.short_of_room[0]
            job = self.jobs.get(position)
            if job and job.is_queued and job.input_bytes == input_bytes:
                return job
            heappop(self.short_of_room)
        return None

    @property
    def has_choosy_jobs(self) -> bool:
        """Some queued jobs may ask more of a node than the step does."""
        return bool(self.needs_on_demand_node or self.short_of_room)

    def choosy_jobs(self) -> list[Job]:
        """Give the next job of each such queue."""
        return [
            job
            for job in (self.first_in(self.needs_on_demand_node), self.first_short_of_room())
            if job
        ]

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
    status: JobStatus = READY
    attempt: Attempt | None = None
    attempts_made: int = 0
    failures: int = 0
    losses: int = 0
    is_moved: bool = False
    """Off preemptible nodes."""
    input_bytes: int = 0
    """Set once a node has had no room for its inputs. It is not saved, as a node can repeat it."""
    failed_on: tuple[Node, ...] = ()
    memory_bytes: int | None = None
    """Set once an out-of-memory kill has raised it above the step's."""
    result: int | None = None
    output_sequence: int | None = None
    code: int | None = None
    ready_at: float = 0.0
    """When it became ready or, while it waits to be retried, when it will."""

    @property
    def is_queued(self) -> bool:
        return self.status == READY and self.attempt is None


@dataclass(slots=True, eq=False, repr=False)
class Attempt:
    id: int
    job: Job
    node: Node
    number: int
    demand: Resources
    prefetched_at: float | None = None
    """Set while it waits on its node for a slot."""
    recalled: bool = False
    is_storing: bool = False
    """Its processes have ended, and it no longer has room on its node."""
    stop: JobStatus | None = None
    """Set once it is told to stop: what its job becomes, unless it had already succeeded."""
    started_at: float | None = None
    started_sequence: int | None = None
    ending: Ended | None = None
    ended_at: float | None = None
    ended_sequence: int | None = None
    cost: int = 0
    accrued: int = 0
    """What its budget has counted for it while it runs."""
    share: float = 0.0
    pledge: float = 0.0
    is_short: bool = False
    expected: float = 0.0
    counted_since: float = 0.0


def batch_state(counts: Counts, publishing: int, cancelled: bool, paused: bool) -> BatchState:
    """Derive the state of a batch or a step, so that it cannot drift from its jobs."""
    if counts.unfinished:
        if cancelled:
            return BatchState.CANCELLING
        return BatchState.PAUSED if paused else BatchState.RUNNING
    if publishing:
        return BatchState.CANCELLING if cancelled else BatchState.RUNNING
    if not counts.unsuccessful:
        return BatchState.SUCCEEDED
    if cancelled or (counts.cancelled and not counts.failed):
        return BatchState.CANCELLED
    return BatchState.FAILED
