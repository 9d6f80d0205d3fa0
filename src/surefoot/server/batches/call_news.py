"""Tell a client which of the calls that it awaits have started or ended.

The cost depends on the amount of news, and not on the number of calls in the batch.
"""

from collections.abc import Iterator

from surefoot.core.model.entities import Step
from surefoot.core.model.intervals import Intervals
from surefoot.ledger import job_queries
from surefoot.ledger.addresses import JobRange, Scope
from surefoot.ledger.reader import LedgerReader
from surefoot.ledger.tables.steps import StepRow
from surefoot.protocol.calls import Awaited, AwaitedStep, CallNews, StepNews, Unsuccessful
from surefoot.protocol.states import JobState
from surefoot.server.read_view import ReadView
from surefoot.spec.edges import runs_of

_CALLS_PER_REPLY = 1000


def news(view: ReadView, scope: Scope, awaited: Awaited) -> CallNews:
    batch, room = view.state.batches.get(scope.batch.id), _CALLS_PER_REPLY
    found = CallNews({}, len(scope.parts))
    for row in (part.step for part in scope.parts if part.step.name in awaited.steps):
        wanted, live = awaited.steps[row.name], batch.by_name[row.name] if batch else None
        found.steps[row.name] = of_step = StepNews(row.total)
        positions = Intervals(
            range(start, min(stop, row.total))
            for start, stop in wanted.positions
            if start < min(stop, row.total)
        )
        if live:
            of_step.started = _newly_started(live, positions, wanted)
        for run in _ended(live, positions):
            if not room:
                break
            _add_outcomes(view.ledger, row, run[:room], of_step)
            room -= len(run[:room])
    return found


def _newly_started(step: Step, positions: Intervals, wanted: AwaitedStep) -> list[int]:
    if wanted.running is None or not step.saved.counts[JobState.RUNNING]:
        return []
    running = {job.position for job in step.jobs.values() if job.status.state is JobState.RUNNING}
    return [position for position in running.difference(wanted.running) if position in positions]


def _ended(step: Step | None, positions: Intervals) -> Iterator[range]:
    for run in positions:
        start = run.start
        if step:
            for unfinished in step.derived.unfinished_at.within(run):
                if start < unfinished.start:
                    yield range(start, unfinished.start)
                start = unfinished.stop
        if start < run.stop:
            yield range(start, run.stop)


def _add_outcomes(ledger: LedgerReader, step: StepRow, ended: range, to: StepNews) -> None:
    values = {at: value for at, value in ledger.calls.values(step.id, ended).items() if value}
    to.values += values.items()
    for run in runs_of(position for position in ended if position not in values):
        for job in job_queries.jobs(ledger, JobRange(step, run), len(run)):
            attempt = job.row and job.row.accepted_attempt
            raised = ledger.calls.raised(step.id, job.position, attempt) if attempt else None
            to.unsuccessful.append(Unsuccessful(job.position, job.status.state, raised))
