"""The core's whole state, and the only functions that change a job's state or a count."""

from dataclasses import dataclass, field
from heapq import heappush
from typing import NamedTuple

from surefoot.core.model import READY, Attempt, Batch, Job, Node, Standing, Step
from surefoot.wire.states import UNFINISHED, JobState, Reason

# A longer gap between two rounds means that the server itself was stalled or asleep.
MAX_COUNTED_GAP_SECONDS = 2.0


class Happening(NamedTuple):
    """An entry in a batch's history that no attempt's row tells."""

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
    """What the ledger must save. The dicts are ordered sets."""

    batches: dict[Batch, None] = field(default_factory=dict)
    steps: dict[Step, None] = field(default_factory=dict)
    new_settings: dict[Step, None] = field(default_factory=dict)
    jobs: dict[Job, None] = field(default_factory=dict)
    reopened: list[Job] = field(default_factory=list)
    handed_out: list[Attempt] = field(default_factory=list)
    attempts: dict[Attempt, None] = field(default_factory=dict)
    released: list[Attempt] = field(default_factory=list)
    nodes: dict[Node, None] = field(default_factory=dict)
    history: list[Happening] = field(default_factory=list)


@dataclass(slots=True)
class Effects:
    """What may be done only once the changes are committed."""

    starts: list[Attempt] = field(default_factory=list)
    stops: list[tuple[Node, int, Reason | None]] = field(default_factory=list)
    ended_batches: list[Batch] = field(default_factory=list)


class State:
    def __init__(self, last_id: int, node_lost_after_seconds: float) -> None:
        self.last_id = last_id
        self.node_lost_after_seconds = node_lost_after_seconds
        self.batches: dict[int, Batch] = {}
        self.nodes: dict[str, Node] = {}
        self.queue: dict[Step, None] = {}
        """Steps that may have a job to hand out."""
        self.delayed: list[tuple[float, int, Job]] = []
        self.fair_clock = 0.0
        self.wall = 0.0
        """For the record only. No decision depends on it."""
        self.now = 0.0
        """Monotonic seconds since this state was loaded."""
        self.changes = Changes()
        self.effects = Effects()

    def next_id(self) -> int:
        """Ids follow the clock's microseconds, so even a restored ledger reuses none."""
        self.last_id = max(self.last_id + 1, int(self.wall * 1e6))
        return self.last_id

    def admit(self, batch: Batch) -> None:
        """Take up a batch that is new, or that was read from the ledger."""
        self.batches[batch.id] = batch
        batch.unfinished = sum(step.unfinished for step in batch.steps)
        for step in batch.steps:
            step.ready_since = self.now
            self.queue[step] = None
            for job in step.jobs.values():
                if job.attempt:
                    job.attempt.held_since = self.now if job.attempt.started_at is None else None
                    self.attach(job.attempt)
                else:
                    self._enqueue(job)

    def attach(self, attempt: Attempt) -> None:
        attempt.job.attempt = attempt
        attempt.job.step.handed_out += 1
        attempt.node.attempts[attempt.id] = attempt
        attempt.node.reserved += attempt.demand

    def detach(self, attempt: Attempt) -> None:
        attempt.job.attempt = None
        attempt.job.step.handed_out -= 1
        del attempt.node.attempts[attempt.id]
        attempt.node.reserved -= attempt.demand

    def move(self, job: Job, to: Standing) -> None:
        """Change a job's state. Success, failure and cancel all leave through here."""
        self._recount(job.step, job.standing.state, to.state, 1)
        job.standing = to
        self.changes.jobs[job] = None
        if to.state not in UNFINISHED:
            job.step.jobs.pop(job.position, None)
        elif job.attempt is None:
            job.step.jobs[job.position] = job
            self._enqueue(job)

    def move_span(self, step: Step, positions: range, source: Standing, to: Standing) -> int:
        """Move those of `positions` that have no row and stand at `source`. Return how many."""
        moved = step.spans[source].remove(positions)
        for interval in moved:
            step.spans[to].add(interval)
        if count := sum(map(len, moved)):
            self._recount(step, source.state, to.state, count)
            if to == READY:
                step.ready_since = self.now
                self.queue[step] = None
        return count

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
        self.changes.history.append(
            Happening(
                batch.id, sequence, self.wall, event, message, where, position, request, changed
            )
        )

    def settle(self) -> None:
        """End the batches that have nothing left to do, and reopen those that have again."""
        for batch in self.changes.batches:
            if batch.unfinished:
                batch.ended_at = None
            elif self.batches.pop(batch.id, None):
                for step in batch.steps:
                    self.queue.pop(step, None)
                self.effects.ended_batches.append(batch)
                if batch.ended_at is None:
                    batch.ended_at = self.wall
                    self.record(batch, "ended", _tally(batch))

    def take_changes(self) -> Changes:
        self.settle()
        changes, self.changes = self.changes, Changes()
        return changes

    def take_effects(self) -> Effects:
        effects, self.effects = self.effects, Effects()
        return effects

    def _enqueue(self, job: Job) -> None:
        step = job.step
        if job.standing.reason is Reason.RETRY_DELAY:
            job.ready_at = self.now + step.settings.retry_delay_seconds
            heappush(self.delayed, (job.ready_at, self.next_id(), job))
        elif job.standing == READY:
            job.ready_at = self.now
            heappush(step.requeued, job.position)
            self.queue[step] = None

    def _recount(self, step: Step, source: JobState, to: JobState, count: int) -> None:
        step.counts[source] -= count
        step.counts[to] += count
        step.batch.unfinished += count * ((to in UNFINISHED) - (source in UNFINISHED))
        self.touch(step)


def _tally(batch: Batch) -> str:
    totals = {state: sum(step.counts[state] for step in batch.steps) for state in JobState}
    return ", ".join(f"{count:,} {state}" for state, count in totals.items() if count)
