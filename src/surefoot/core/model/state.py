"""The core's whole state, and the only functions that change a job's state or a count."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from heapq import heappush
from typing import NamedTuple

from surefoot.core.costs.metering import Totals
from surefoot.core.jobs.intervals import Intervals
from surefoot.core.model.jobs import (
    CACHED,
    CHECKING,
    READY,
    UPSTREAM,
    Attempt,
    Batch,
    Group,
    Job,
    JobStatus,
    PendingLookup,
    Step,
)
from surefoot.core.model.nodes import Constraints, Node
from surefoot.core.model.pools import Launch, Pool
from surefoot.core.model.tenancy import Limit, Project
from surefoot.core.scheduling.ready_queue import Queue
from surefoot.core.scheduling.recurring import Schedule
from surefoot.protocol.states import UNFINISHED, UNSUCCESSFUL, JobState, Reason
from surefoot.protocol.usage import Price
from surefoot.protocol.views import NodeEvent

# A longer gap between two rounds means that the server itself was stalled or asleep.
MAX_COUNTED_GAP_SECONDS = 2.0


class HistoryEvent(NamedTuple):
    """An entry in a batch's history, for an event that is not recorded in an attempt's row."""

    batch: int
    sequence: int
    at: float
    event: str
    message: str
    step: int | None = None
    position: int | None = None
    request: str | None = None
    changed: int = 0


@dataclass(slots=True)
class Changes:
    """The changes that must be saved in the ledger. The dicts are used as ordered sets."""

    batches: dict[Batch, None] = field(default_factory=dict)
    steps: dict[Step, None] = field(default_factory=dict)
    new_settings: dict[Step, None] = field(default_factory=dict)
    jobs: dict[Job, None] = field(default_factory=dict)
    groups: dict[Group, None] = field(default_factory=dict)
    batch_dependencies: dict[Batch, None] = field(default_factory=dict)
    reopened: list[Job] = field(default_factory=list)
    superseded: list[Job] = field(default_factory=list)
    """Jobs that had succeeded, and whose result is no longer valid."""
    reinstated: dict[Job, None] = field(default_factory=dict)
    """Jobs whose own earlier result is valid again."""
    assigned: list[Attempt] = field(default_factory=list)
    attempts: dict[Attempt, None] = field(default_factory=dict)
    released: list[Attempt] = field(default_factory=list)
    revived: list[Attempt] = field(default_factory=list)
    nodes: dict[Node, None] = field(default_factory=dict)
    node_events: list[tuple[Node, int, NodeEvent]] = field(default_factory=list)
    pools: dict[Pool, None] = field(default_factory=dict)
    pool_events: list[tuple[Pool, int, NodeEvent]] = field(default_factory=list)
    removed_pools: list[Pool] = field(default_factory=list)
    launches: dict[Launch, None] = field(default_factory=dict)
    history: list[HistoryEvent] = field(default_factory=list)
    to_announce: list[Batch] = field(default_factory=list)
    """Batches that have ended and have a webhook to call."""
    usage: Totals = field(default_factory=Totals)
    prices: list[Price] = field(default_factory=list)


@dataclass(slots=True)
class Effects:
    """Actions that may be taken only after the changes have been committed."""

    starts: list[Attempt] = field(default_factory=list)
    stops: list[tuple[Node, int, Reason | None]] = field(default_factory=list)
    ended_steps: list[Step] = field(default_factory=list)
    ended_batches: list[Batch] = field(default_factory=list)
    endings: list[tuple[str, Reason]] = field(default_factory=list)
    """The project and the reason for each attempt that ended."""
    events: list[tuple[str, object, str, str]] = field(default_factory=list)
    """Entries for the server's log: the kind of subject, its id, the event and a message."""


class State:
    """Everything that the core knows about live batches, nodes, pools and projects.

    It also collects the `Changes` and `Effects` of the current round.
    """

    def __init__(self, last_id: int, node_lost_after_seconds: float) -> None:
        self.last_id = last_id
        self.node_lost_after_seconds = node_lost_after_seconds
        self.batches: dict[int, Batch] = {}
        self.batches_being_edited: dict[int, Batch] = {}
        """Batches to which a command is being applied over several rounds.

        If such a batch has ended, it is taken from here and is not loaded again.
        """
        self.nodes: dict[str, Node] = {}
        self.pools: dict[str, Pool] = {}
        self.projects: dict[str, Project] = {}
        self.kept_pools: dict[str, set[str]] = {}
        """For each reserved pool, the projects that may use it."""
        self.limits: dict[str, Limit] = {}
        self.schedules: dict[int, Schedule] = {}
        self.prices: dict[str, list[Price]] = {}
        self.publishers_wanted: dict[int, Constraints] = {}
        """For each batch that no current node can publish, the constraints on a node that could."""
        self.scale_at = 0.0
        self.quarantined: list[Node] = []
        """Quarantined nodes whose failed jobs have not had their retries refunded yet."""
        self.silent: list[Node] = []
        self.last_node_to_end: Node | None = None
        self.queue = Queue()
        self.newly_ended: defaultdict[Step, Intervals] = defaultdict(Intervals)
        """Jobs that have ended, and whose dependants have not been told."""
        self.deps_to_check: defaultdict[Step, Intervals] = defaultdict(Intervals)
        """Waiting jobs whose dependencies may now be met."""
        self.cache_to_check: defaultdict[Step, Intervals] = defaultdict(Intervals)
        self.questions: dict[tuple[int, str], PendingLookup] = {}
        """The lookups that wait for a node, by batch id and target."""
        self.generation = 0
        """Increases whenever a result stops being valid."""
        self.delayed: list[tuple[float, int, Job]] = []
        self.fair_clock = 0.0
        self.wall = 0.0
        """Wall-clock time, for records and calendar rules. No job is killed because of it."""
        self.now = 0.0
        """Monotonic seconds since this state was loaded."""
        self.changes = Changes()
        self.effects = Effects()

    def next_id(self) -> int:
        """Return a new id.

        Ids follow the clock's microseconds, so no id is reused even after the ledger is restored
        from a backup.
        """
        self.last_id = max(self.last_id + 1, int(self.wall * 1e6))
        return self.last_id

    def admit(self, batch: Batch, steps: Iterable[Step]) -> None:
        """Add steps that were read from the ledger to the live state."""
        self.batches[batch.id] = batch
        # A queued step may have joined new groups, which changes its lane.
        for step in [step for step in batch.steps if step.lane]:
            self.queue.add(step)
        for step in steps:
            batch.unfinished += step.unfinished
            batch.unsuccessful += step.unsuccessful_at.count
            batch.unpublished += step.unpublished_at.count
            step.ready_since = self.now
            for status, intervals in step.spans.items():
                for interval in intervals:
                    self._on_arrival(step, interval, status)
            for job in step.jobs.values():
                if job.attempt:
                    job.attempt.prefetched_at = self.now if job.attempt.started_at is None else None
                    self.attach(job.attempt)
                else:
                    self._enqueue(job)

    def attach(self, attempt: Attempt) -> None:
        node, step = attempt.node, attempt.job.step
        attempt.job.attempt = node.attempts[attempt.id] = attempt
        node.reserved += attempt.demand
        attempt.share = attempt.demand.share_of(node.capacity)
        step.batch.account.take(attempt, self.now)
        self._count_against_limits(step, node, 1)

    def detach(self, attempt: Attempt) -> None:
        node, step = attempt.node, attempt.job.step
        attempt.job.attempt = None
        del node.attempts[attempt.id]
        if not attempt.is_storing:
            node.reserved -= attempt.demand
        step.batch.account.give_back(attempt, self.now)
        self._count_against_limits(step, node, -1)

    def _count_against_limits(self, step: Step, node: Node, sign: int) -> None:
        """Add an attempt to the counts for its step's limits, or remove it if `sign` is -1.

        The counts stay correct because a step's named limits cannot be changed or deleted while the
        step has attempts.
        """
        step.assigned += sign
        for group in step.groups:
            group.assigned += sign
        for name, amount in step.settings.limits:
            if name in self.limits:
                self.limits[name].change(node.id, sign * amount)

    def move(self, job: Job, to: JobStatus) -> None:
        """Change a job's state. Success, failure and cancellation all go through here."""
        self._recount(job.step, range(job.position, job.position + 1), job.status, to)
        job.status = to
        self.changes.jobs[job] = None
        if to.state not in UNFINISHED:
            job.step.jobs.pop(job.position, None)
        elif job.attempt is None:
            job.step.jobs[job.position] = job
            self._enqueue(job)

    def move_span(self, step: Step, positions: range, source: JobStatus, to: JobStatus) -> int:
        """Change the status of the jobs in `positions` that have no row and have status `source`.

        Return the number of jobs that were moved.
        """
        count = 0
        for interval in step.spans[source].remove(positions):
            step.spans[to].add(interval)
            self._recount(step, interval, source, to)
            self._on_arrival(step, interval, to)
            count += len(interval)
        return count

    def move_waiting(self, step: Step, positions: range, source: JobStatus, to: JobStatus) -> None:
        """Change the status of the jobs in `positions` that have the waiting status `source`.

        This covers jobs both with and without a row.
        """
        if step.jobs:
            for job in step.jobs_in(positions):
                if job.status == source:
                    self.move(job, to)
        self.move_span(step, positions, source, to)

    def grow(self, step: Step, total: int) -> None:
        """Add the jobs of a dynamic step, once its items are known.

        The new jobs wait for their dependencies, and so does the placeholder job at position 0.
        """
        added = range(step.total, total)
        step.total, step.is_unexpanded = total, False
        step.counts[JobState.WAITING] += len(added)
        step.batch.unfinished += len(added)
        step.unfinished_at.add(added)
        step.spans[UPSTREAM].add(added)
        self.move_span(step, range(1), CHECKING, UPSTREAM)
        self.deps_to_check[step].add(added)
        self.newly_ended[step].add(range(total))

    def mark_unpublished(self, step: Step, position: int) -> None:
        step.unpublished_at.add(range(position, position + 1))
        step.batch.unpublished += 1

    def mark_published(self, step: Step, positions: range) -> None:
        for interval in step.unpublished_at.remove(positions):
            step.batch.unpublished -= len(interval)
            self.touch(step)
            if step.dependants:
                self.newly_ended[step].add(interval)

    def touch(self, step: Step) -> None:
        self.changes.steps[step] = None
        self.changes.batches[step.batch] = None

    def record(
        self,
        batch: Batch,
        event: str,
        message: str,
        step: Step | None = None,
        position: int | None = None,
        request: str | None = None,
        changed: int = 0,
    ) -> None:
        self.changes.batches[batch] = None
        where = step.id if step else None
        sequence = batch.next_sequence()
        if position is None:
            self.effects.events.append(("batch", batch.id, event, message))
        self.changes.history.append(
            HistoryEvent(
                batch.id, sequence, self.wall, event, message, where, position, request, changed
            )
        )

    def record_node(
        self,
        node: Node,
        event: str,
        message: str,
        step: str | None = None,
        exit_code: int | None = None,
        output: str | None = None,
    ) -> None:
        self.changes.nodes[node] = None
        self.effects.events.append(("node", node.id, event, message))
        entry = NodeEvent(self.wall, event, message, step, exit_code, output)
        self.changes.node_events.append((node, self.next_id(), entry))

    def record_pool(self, pool: Pool, event: str, message: str) -> None:
        self.changes.pools[pool] = None
        self.effects.events.append(("pool", pool.name, event, message))
        self.changes.pool_events.append(
            (pool, self.next_id(), NodeEvent(self.wall, event, message))
        )

    def start_paying(self, node: Node) -> None:
        if node.billed_since is None and node.ended_at is None:
            node.billed_since = self.wall
            self.changes.nodes[node] = None

    def project(self, name: str) -> Project:
        return self.projects.get(name) or self.projects.setdefault(name, Project(name))

    def keep_pools(self) -> None:
        specs = (pool.spec for pool in self.pools.values() if pool.spec.projects)
        self.kept_pools = {spec.name: set(spec.projects) for spec in specs}
        for project in self.projects.values():
            for pool in (pool for pool, terms in project.allotments.items() if terms.is_kept):
                self.kept_pools.setdefault(pool, set()).add(project.name)

    def reserve_own_node(self) -> None:
        is_reserved = any(pool.spec.is_remote for pool in self.pools.values())
        for node in self.nodes.values():
            node.is_reserved = is_reserved and node.traits.is_local

    def settle(self) -> None:
        """End the batches that have nothing left to do, and reopen batches that have work again."""
        for batch in list(self.changes.batches):
            if batch.unfinished or batch.unpublished:
                batch.ended_at = None
            elif self.batches.pop(batch.id, None):
                for step in batch.steps:
                    self.queue.discard(step)
                    self.cache_to_check.pop(step, None)
                self.questions = {
                    key: each for key, each in self.questions.items() if key[0] != batch.id
                }
                self.effects.ended_batches.append(batch)
                if batch.ended_at is None:
                    batch.ended_at = self.wall
                    self.record(batch, "ended", _tally(batch))
                    if batch.has_webhook:
                        self.changes.to_announce.append(batch)
                for later in self.batches.values():
                    if batch.id in later.after:
                        self.on_earlier_batch_ended(later, batch.id, not batch.unsuccessful)

    def on_earlier_batch_ended(self, batch: Batch, earlier: int, succeeded: bool) -> None:
        if succeeded:
            del batch.after[earlier]
            self.changes.batch_dependencies[batch] = None
        else:
            batch.after[earlier] = True
        for step in batch.steps:
            self.deps_to_check[step].add(range(step.total))

    def take_changes(self) -> Changes:
        if not self.quarantined:
            self.settle()
        if self.changes.batches:
            self.next_id()  # A new id lets `gc` tell what has changed since it last looked.
        changes, self.changes = self.changes, Changes()
        if self.quarantined:  # A pending refund may still give these batches more work.
            self.changes.batches |= changes.batches
        return changes

    def take_effects(self) -> Effects:
        effects, self.effects = self.effects, Effects()
        return effects

    def _enqueue(self, job: Job) -> None:
        step = job.step
        if job.status.reason is Reason.RETRY_DELAY:
            job.ready_at = self.now + step.settings.retry_delay_seconds
            heappush(self.delayed, (job.ready_at, self.next_id(), job))
        elif job.status == READY:
            job.ready_at = self.now
            if job.input_bytes:
                heappush(step.short_of_room, (job.input_bytes, job.position))
            else:
                heappush(step.needs_on_demand_node if job.is_moved else step.requeued, job.position)
            self.queue.add(step)
        else:
            self._on_arrival(step, range(job.position, job.position + 1), job.status)

    def _on_arrival(self, step: Step, positions: range, status: JobStatus) -> None:
        if status == READY:
            step.ready_since = self.now
            self.queue.add(step)
        elif status == UPSTREAM:
            self.deps_to_check[step].add(positions)
        elif status == CHECKING:
            self.cache_to_check[step].add(positions)

    def _recount(self, step: Step, positions: range, source: JobStatus, to: JobStatus) -> None:
        count, batch = len(positions), step.batch
        step.counts[source.state] -= count
        step.counts[to.state] += count
        self.touch(step)
        was_live, is_live = source.state in UNFINISHED, to.state in UNFINISHED
        if was_live and is_live:
            return
        if step.has_file_checks:
            step.cached += count * ((to == CACHED) - (source == CACHED))
        if source.state in UNSUCCESSFUL:
            batch.unsuccessful -= count
            step.unsuccessful_at.remove(positions)
        if to.state in UNSUCCESSFUL:
            batch.unsuccessful += count
            step.unsuccessful_at.add(positions)
        for group in step.groups:
            group.failed += count * (
                (to.state is JobState.FAILED) - (source.state is JobState.FAILED)
            )
        if is_live:
            batch.unfinished += count
            step.unfinished_at.add(positions)
        elif was_live:
            batch.unfinished -= count
            step.unfinished_at.remove(positions)
            if not step.unfinished_at:
                self.effects.ended_steps.append(step)
        if step.dependants and not is_live:
            self.newly_ended[step].add(positions)


def _tally(batch: Batch) -> str:
    totals = {state: sum(step.counts[state] for step in batch.steps) for state in JobState}
    return ", ".join(f"{count:,} {state}" for state, count in totals.items() if count)
