"""The core's in-memory records of live batches, steps, jobs and attempts.

Batches, jobs and attempts that have ended are only in the ledger.
"""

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
    """A job's state, with the reason for that state."""

    state: JobState
    reason: Reason | None = None


READY = JobStatus(JobState.READY)
RUNNING = JobStatus(JobState.RUNNING)
UPSTREAM = JobStatus(JobState.WAITING, Reason.UPSTREAM)
"""The first status of every job. A job with no dependencies leaves it in the same round."""
CHECKING = JobStatus(JobState.WAITING, Reason.CHECKING)
"""The job's dependencies are met, but its files have not been looked up yet."""
SUPERSEDED = JobStatus(JobState.WAITING, Reason.SUPERSEDED)
"""Used only as an attempt's `stop`.

The job's inputs are being made again, so this attempt cannot become its result.
"""
PREEMPTED = JobStatus(JobState.WAITING, Reason.PREEMPTED)
"""Used only as an attempt's `stop`. The job goes back to the queue."""
STORE_FULL = JobStatus(JobState.FAILED, Reason.DISK_FULL)
"""Used as an attempt's `stop` when the store has no room for its log or its output."""
CACHED = JobStatus(JobState.SUCCEEDED, Reason.CACHED)
UPSTREAM_FAILED = JobStatus(JobState.SKIPPED, Reason.UPSTREAM_FAILED)


class BlockedReason(NamedTuple):
    """The reason why a step's next job could not be placed, when placement last tried."""

    reason: Reason
    demand: Resources
    behind: Step | None = None
    group: Group | None = None
    constraints: Constraints | None = None
    limit: Limit | None = None


@dataclass(slots=True)
class Tally:
    """Counts of how often one step's jobs have succeeded and failed on one node."""

    successes: int = 0
    failures: int = 0


@dataclass(slots=True, eq=False, repr=False)
class PendingLookup:
    """A URL, path or image that only a node can look up, and the jobs that wait for the answer."""

    step: Step
    target: str
    is_image: bool
    variables: dict[str, str]
    waiting: dict[Step, Intervals] = field(default_factory=lambda: defaultdict(Intervals))


@dataclass(slots=True, eq=False, repr=False)
class Lane:
    """A queue of steps that look the same to placement, so that only the first must be tried."""

    steps: list[tuple[int, Step]] = field(default_factory=list)
    """A heap, ordered by step id. Steps that have moved to another lane are skipped."""
    wait: BlockedReason | None = None


@dataclass(slots=True, eq=False, repr=False)
class Batch:
    """One live submission, with its steps and its running totals."""

    id: int
    account: Account
    steps: list[Step] = field(default_factory=list)
    by_name: dict[str, Step] = field(default_factory=dict)
    groups: dict[str, Group] = field(default_factory=dict)
    after: dict[int, bool] = field(default_factory=dict)
    """The ids of the batches that this batch waits for.

    The value is True if that batch has ended without succeeding.
    """
    has_webhook: bool = False
    unfinished: int = 0
    unsuccessful: int = 0
    unpublished: int = 0
    unanswerable: dict[str, str] = field(default_factory=dict)
    """The error for each target that nodes could not look up. A retry clears these errors."""
    ended_at: float | None = None
    sequence: int = 0
    """Numbers the batch's events, so that its history stays in order without a clock."""
    # These are for fairness between batches. `served` is the node-seconds that the batch has used,
    # and `expected` is the node-seconds that its live attempts are expected to take.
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
        """Set a group's limits. A group is tracked only from when it first gets limits."""
        if name not in self.groups:
            self.groups[name] = Group(self, name, limits)
            for step in self.steps:
                if name in groups_of(step.name):
                    self.groups[name].add(step)
        self.groups[name].limits = limits
        return self.groups[name]


@dataclass(slots=True, eq=False, repr=False)
class Group:
    """Steps of one batch that share `max_parallel` and `max_failures` limits."""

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
    """An edge between two steps: jobs of the consumer wait for jobs of the producer."""

    producer: Step
    consumer: Step
    need: Need
    bands: Bands


@dataclass(slots=True, eq=False, repr=False)
class Step:
    """One command template over a list of items, with the states of all its jobs."""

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
    """True if its jobs have files or a dynamic glob that must be looked up before they run."""
    has_own_workdir: bool = False
    """True if its jobs read their inputs from the store.

    Other jobs read the project directory, so they must wait until their inputs are published.
    """
    is_unexpanded: bool = False
    listed_in: int = -1
    """The `State.generation` in which the step's dynamic glob was last matched to its items."""
    cached: int = 0
    fixed_constraints: Constraints = field(default_factory=Constraints)
    large_inputs: dict[int, dict[str, int]] = field(default_factory=dict)
    """The sizes of large inputs, by the position of a ready job and then by digest.

    They only affect which node is preferred, so they are not saved.
    """
    groups: list[Group] = field(default_factory=list)
    needs: list[Dependency] = field(default_factory=list)
    dependants: list[Dependency] = field(default_factory=list)
    unfinished_at: Intervals = field(default_factory=Intervals)
    unsuccessful_at: Intervals = field(default_factory=Intervals)
    unpublished_at: Intervals = field(default_factory=Intervals)
    spans: defaultdict[JobStatus, SavedIntervals] = field(
        default_factory=lambda: defaultdict(SavedIntervals)
    )
    """The jobs that were never handed out, by status. They have no `Job` object and no row."""
    jobs: dict[int, Job] = field(default_factory=dict)
    """The unfinished jobs that have been handed out at least once, by position."""
    requeued: list[int] = field(default_factory=list)
    """A heap of the positions in `jobs` that became ready. Stale entries are skipped."""
    needs_on_demand_node: list[int] = field(default_factory=list)
    """Like `requeued`, but for jobs that need a node that is not preemptible.

    They have their own heap so that they do not block other jobs.
    """
    short_of_room: list[tuple[int, int]] = field(default_factory=list)
    """Like `requeued`, but for jobs whose inputs did not fit on a node's disk.

    Each entry is (`input_bytes`, position). The smallest job comes first, so a job that fits
    nowhere does not block jobs that would fit.
    """
    tallies: dict[Node, Tally] = field(default_factory=dict)
    """Successes and failures on each node, since the step's first failure. They are not saved."""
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
        """The number of ready jobs that have not been given to a node."""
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
        """Whether some queued jobs may have stricter constraints than the step has."""
        return bool(self.needs_on_demand_node or self.short_of_room)

    def choosy_jobs(self) -> list[Job]:
        """Return the next job from each of the queues for jobs with stricter constraints."""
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
    """One step for one item. The object exists only once the job has been handed out."""

    step: Step
    position: int
    status: JobStatus = READY
    attempt: Attempt | None = None
    attempts_made: int = 0
    failures: int = 0
    losses: int = 0
    is_moved: bool = False
    """True once the job has been moved off preemptible nodes."""
    input_bytes: int = 0
    """The disk space that the job's inputs need, set once a node has had no room for them.

    It is not saved, because a node can report it again.
    """
    failed_on: tuple[Node, ...] = ()
    memory_bytes: int | None = None
    """The job's own memory request, once an out-of-memory kill has raised it above the step's."""
    result: int | None = None
    output_sequence: int | None = None
    code: int | None = None
    ready_at: float = 0.0
    """When the job became ready. During a retry delay, when the job will become ready."""

    @property
    def is_queued(self) -> bool:
        return self.status == READY and self.attempt is None


@dataclass(slots=True, eq=False, repr=False)
class Attempt:
    """One try at running a job on one node."""

    id: int
    job: Job
    node: Node
    number: int
    demand: Resources
    prefetched_at: float | None = None
    """When the attempt was sent ahead to a full node. It is set only until the attempt starts."""
    recalled: bool = False
    is_storing: bool = False
    """True once its processes have ended and its resources are free, while outputs are stored."""
    stop: JobStatus | None = None
    """The status that the job gets when the attempt ends, unless it has already succeeded.

    This is set once the attempt has been told to stop.
    """
    stop_cause: str | None = None
    """Why the attempt was told to stop, where `stop` has several causes. It is not saved."""
    started_at: float | None = None
    started_sequence: int | None = None
    ending: Ended | None = None
    ended_at: float | None = None
    ended_sequence: int | None = None
    cost: int = 0
    accrued: int = 0
    """The cost that has been counted against the project's budget while the attempt runs."""
    share: float = 0.0
    pledge: float = 0.0
    is_short: bool = False
    expected: float = 0.0
    counted_since: float = 0.0


def batch_state(counts: Counts, publishing: int, cancelled: bool, paused: bool) -> BatchState:
    """Derive the state of a batch or a step from its counts, so that the two always agree."""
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
