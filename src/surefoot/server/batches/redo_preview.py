"""Preview a redo: the jobs that it runs again, and the jobs that depend on them.

This follows the rules of `core.jobs.rerun`, but it reads a snapshot of the ledger.
"""

from collections import defaultdict
from collections.abc import Iterator
from itertools import chain

from surefoot.core.explain import redo
from surefoot.core.jobs.control import REDONE_STATES
from surefoot.core.jobs.rerun import DECIDED_STATES, REASONS_OF_USERS
from surefoot.core.model.bands import Bands
from surefoot.core.model.intervals import Intervals
from surefoot.core.model.statuses import OMITTED_BY_USER
from surefoot.ledger.addresses import JobRange, Scope
from surefoot.ledger.reader import LedgerReader
from surefoot.ledger.selection import positions_in_state, without_vacant
from surefoot.ledger.tables.steps import StepRow
from surefoot.protocol.redo import DependentJobs, RedoneStep, RedoPreview
from surefoot.protocol.states import JobState
from surefoot.server.batches.control_preview import batch_preview, job_ranges, step_preview
from surefoot.server.batches.skipped_dependants import awaited_jobs
from surefoot.server.files import old_outputs

_JOBS_LISTED = 10_000
_JobsByStep = dict[int, Intervals]


def preview(ledger: LedgerReader, scope: Scope, may_steer: bool) -> RedoPreview:
    steps = {step.id: step for step in ledger.steps.of_batch(scope.batch.id)}
    chosen = scope.positions_by_step()
    redone = {
        id_: jobs
        for id_, positions in chosen.items()
        if (jobs := _redone_among(ledger, steps[id_], positions))
    }
    listed = [_redone_step(ledger, id_, jobs) for id_, jobs in redone.items()]
    ended, running = _dependants(ledger, steps, redone)
    dependants = list(_counted(ledger, steps, ended, running))
    stored = [ledger.specs.step(id_) for id_ in redone]
    batch = batch_preview(
        scope.batch, [step_preview(ledger, steps[id_], jobs, jobs) for id_, jobs in redone.items()]
    )
    consequences = []
    if redone:
        batch.warnings = old_outputs.of_newer_batches_at(
            ledger,
            batch.id,
            lambda step, at: at in redone.get(step, ()) or at in ended.get(step, ()),
        )
        read = {edge.producer for id_ in redone for edge in ledger.steps.edges(id_)}
        producers = [ledger.specs.step(id_).spec for id_, row in steps.items() if row.name in read]
        consequences = [
            *redo.about_temporary_inputs(producers),
            *redo.about_dependants(dependants),
            *redo.about_old_outputs(each.spec for each in stored),
            *redo.about_publishing((each.spec, each.context) for each in stored),
            *redo.about_inputs([each.spec for each in stored]),
        ]
    total = sum(without_vacant(ledger, steps[id_], jobs).count for id_, jobs in chosen.items())
    return RedoPreview(
        batch=batch,
        may_steer=may_steer,
        steps=listed,
        dependants=dependants,
        left_alone=total - batch.jobs,
        chunks=list(redo.about_chunks(listed)),
        consequences=consequences,
    )


def _redone_among(ledger: LedgerReader, step: StepRow, positions: Intervals) -> Intervals:
    found = Intervals()
    for state in filter(step.count, REDONE_STATES):
        reason = OMITTED_BY_USER.reason if state is JobState.OMITTED else None
        found.update(positions_in_state(ledger, job_ranges(step, positions), state, reason))
    return found


def _redone_step(ledger: LedgerReader, step: int, jobs: Intervals) -> RedoneStep:
    stored = ledger.specs.step(step)
    items = stored.items
    has_frames = items.is_chunked or items.numbering is not None
    if jobs.count > _JOBS_LISTED:
        runs = []
    elif has_frames:
        runs = [run for position in chain.from_iterable(jobs) if (run := items.numbers(position))]
    else:
        runs = [range(items.number(run[0]), items.number(run[-1]) + 1) for run in jobs]
    return RedoneStep(
        address=f"{stored.batch}/{stored.spec.name}",
        jobs=jobs.count,
        is_chunked=items.is_chunked,
        has_frames=has_frames,
        numbers=redo.numbers_in_words(runs),
    )


def _dependants(
    ledger: LedgerReader, steps: dict[int, StepRow], redone: _JobsByStep
) -> tuple[_JobsByStep, _JobsByStep]:
    """Find the dependent jobs that have ended, and those that are running."""
    consumers = defaultdict(list)
    for step in steps.values():
        for edge in ledger.steps.edges(step.id):
            consumers[edge.producer].append((step, edge))
    ended: _JobsByStep = defaultdict(Intervals)
    running: _JobsByStep = defaultdict(Intervals)
    todo = [(steps[id_], jobs) for id_, jobs in redone.items()]
    while todo:
        producer, reopened = todo.pop()
        for consumer, edge in consumers[producer.name]:
            awaited = awaited_jobs(ledger, producer, edge.need)
            runs = (run for each in reopened for run in awaited.within(each))
            reached = Intervals(chain.from_iterable(map(Bands(edge.bands).consumers_of, runs)))
            reached = Intervals(reached.within(range(consumer.total)))
            for run in chain(ended[consumer.id], redone.get(consumer.id, ())):
                reached.remove(run)
            parts = list(job_ranges(consumer, reached))
            running[consumer.id].update(positions_in_state(ledger, parts, JobState.RUNNING))
            if more := _decided_among(ledger, consumer, parts):
                ended[consumer.id].update(more)
                todo.append((consumer, more))
    return ended, running


def _counted(
    ledger: LedgerReader, steps: dict[int, StepRow], ended: _JobsByStep, running: _JobsByStep
) -> Iterator[DependentJobs]:
    for id_ in sorted(ended):
        step = steps[id_]
        count = without_vacant(ledger, step, ended[id_]).count
        if count or running[id_]:
            address = f"{step.batch}/{step.name}"
            yield DependentJobs(address=address, ended=count, running=running[id_].count)


def _decided_among(ledger: LedgerReader, step: StepRow, parts: list[JobRange]) -> Intervals:
    """Find the ended jobs that go back to waiting when a job that they depend on is reopened."""
    found = Intervals()
    for state in filter(step.count, DECIDED_STATES):
        found.update(positions_in_state(ledger, parts, state))
        if state in (JobState.SKIPPED, JobState.OMITTED):
            for reason in REASONS_OF_USERS:
                for run in positions_in_state(ledger, parts, state, reason):
                    found.remove(run)
    return found
