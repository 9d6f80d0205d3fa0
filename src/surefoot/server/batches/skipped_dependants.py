"""Count the jobs that a cancel would leave skipped, because they depend on the cancelled jobs.

This follows the rules of `core.jobs.dependencies`, but it reads a snapshot of the ledger.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from itertools import groupby

from surefoot.core.model.bands import Bands
from surefoot.core.model.intervals import Intervals
from surefoot.ledger.addresses import JobRange
from surefoot.ledger.reader import LedgerReader
from surefoot.ledger.selection import positions_in_state
from surefoot.ledger.tables.steps import StepRow
from surefoot.protocol.selection import BatchPreview, JobsOfUser
from surefoot.protocol.states import UNFINISHED, JobState
from surefoot.spec.edges import Need, runs_of


def add_to(
    cancels: Sequence[BatchPreview], ledger: LedgerReader, sees: Callable[[str], bool]
) -> None:
    """Fill in `would_skip`. A job that depends on several of the batches counts for the first."""
    waiting = _WaitingJobs(ledger)
    cancelled = [list(_cancelled_parts(ledger, preview)) for preview in cancels]
    for parts in cancelled:
        for part in parts:
            waiting.leave_out(part)
    later_batches_seen: set[int] = set()
    for preview, parts in zip(cancels, cancelled, strict=True):
        by_user: Counter[str | None] = Counter()
        for step, positions in _in_same_batch(ledger, preview.id, parts, waiting):
            by_user[step.submitter] += len(positions)
        earlier = [preview.id]
        while earlier:
            for batch in ledger.batches.waiting_for(earlier.pop()):
                if batch.id in later_batches_seen:
                    continue
                later_batches_seen.add(batch.id)
                for step in ledger.steps.of_batch(batch.id):
                    if not ledger.specs.step(step.id).spec.always:
                        jobs = sum(map(len, waiting.take(step, range(step.total))))
                        by_user[step.submitter if sees(batch.project) else None] += jobs
                earlier.append(batch.id)
        preview.would_skip = [JobsOfUser(user, jobs) for user, jobs in by_user.items() if jobs]


class _WaitingJobs:
    """The waiting jobs that have not been counted yet. A step is read when it is first needed."""

    def __init__(self, ledger: LedgerReader) -> None:
        self._ledger = ledger
        self._left: dict[int, Intervals] = {}

    def leave_out(self, part: JobRange) -> None:
        if len(part.positions) == part.step.total:
            self._left[part.step.id] = Intervals()
        elif part.step.waiting:
            self.take(*part)

    def take(self, step: StepRow, positions: range) -> list[range]:
        if step.id not in self._left:
            whole = JobRange(step, range(step.total))
            self._left[step.id] = positions_in_state(self._ledger, [whole], JobState.WAITING)
        return self._left[step.id].remove(positions)


def _cancelled_parts(ledger: LedgerReader, preview: BatchPreview) -> Iterator[JobRange]:
    steps = {step.name: step for step in ledger.steps.of_batch(preview.id)}
    for shown in preview.steps:
        if shown.jobs:
            yield from (JobRange(steps[shown.name], range(*pair)) for pair in shown.positions)


def _in_same_batch(
    ledger: LedgerReader, batch: int, cancelled: list[JobRange], waiting: _WaitingJobs
) -> Iterator[JobRange]:
    dependants = _dependants_by_producer(ledger, batch)
    # A whole step's positions include its ended jobs, which a cancel leaves as they are.
    todo: list[JobRange] = []
    for name, group in groupby(cancelled, key=lambda part: part.step.name):
        if name in dependants:
            parts = list(group)
            for state in UNFINISHED:
                unfinished = positions_in_state(ledger, parts, state)
                todo += (JobRange(parts[0].step, positions) for positions in unfinished)
    while todo:
        producer, positions = todo.pop()
        for consumer, bands, awaited in dependants.get(producer.name, ()):
            for run in awaited.within(positions):
                for consumers in bands.consumers_of(run):
                    skipped = [
                        JobRange(consumer, each) for each in waiting.take(consumer, consumers)
                    ]
                    todo += skipped
                    yield from skipped


def _dependants_by_producer(
    ledger: LedgerReader, batch: int
) -> dict[str, list[tuple[StepRow, Bands, Intervals]]]:
    """List each step's waiting consumers, with the step's jobs whose failure would skip them."""
    steps = {step.name: step for step in ledger.steps.of_batch(batch)}
    found = defaultdict(list)
    for consumer in (step for step in steps.values() if step.waiting):
        for edge in ledger.steps.edges(consumer.id):
            if edge.need is Need.END:
                continue
            if edge.need is Need.RETURNS and ledger.specs.step(consumer.id).spec.always:
                continue
            producer = steps[edge.producer]
            awaited = awaited_jobs(ledger, producer, edge.need)
            found[producer.name].append((consumer, Bands(edge.bands), awaited))
    return found


def awaited_jobs(ledger: LedgerReader, producer: StepRow, need: Need) -> Intervals:
    """Return the jobs that an edge waits for. An edge that needs items waits for placeholders."""
    if need is not Need.ITEMS:
        return Intervals([range(producer.total)])
    placeholders = ledger.specs.step(producer.id).placeholders
    awaited = Intervals([placeholders])
    for run in runs_of(ledger.late_items.expanded(producer.id, len(placeholders))):
        awaited.remove(run)
    return awaited
