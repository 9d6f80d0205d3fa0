"""Group the jobs that did not succeed by their cause, and find the jobs that have one cause.

No log is read here. A job's error message was recorded when the job failed.
"""

from collections.abc import Iterable, Iterator
from itertools import groupby
from typing import NamedTuple

from surefoot.core.failures.error_kinds import shared_text
from surefoot.core.failures.error_lines import WITH_ERROR_LINES
from surefoot.core.model.intervals import Intervals
from surefoot.ledger import job_queries
from surefoot.ledger.addresses import JobRange, Scope, join_nearby
from surefoot.ledger.reader import LedgerReader
from surefoot.ledger.tables.jobs import CauseRow
from surefoot.protocol.causes import NO_ERROR_MESSAGE, WITH_CODES, CauseId
from surefoot.protocol.states import UNSUCCESSFUL, JobState
from surefoot.spec.edges import runs_of

_STEPS_APART = 8


class CauseKey(NamedTuple):
    """The fields by which unsuccessful jobs are grouped into causes."""

    state: JobState
    id: CauseId
    step: int | None = None
    """Set for failures that are grouped by step too."""


Causes = dict[CauseKey, tuple[int, JobRange]]
"""For each cause, the number of unsuccessful jobs and the first of them, as an example."""


def count_by_cause(ledger: LedgerReader, scope: Scope, by_error: bool = True) -> Causes:
    """Without `by_error`, jobs that differ only in their error messages have one cause."""
    found: Causes = {}
    # Two steps that exit with the same code seldom do so for the same reason. But a program that
    # generates steps may have thousands that fail alike.
    is_by_step = len({part.step.id for part in scope.parts if part.step.failed}) <= _STEPS_APART
    for part in scope.parts:
        for state, row in _counts(ledger, part):
            code = (row.code or 0) if row.reason in WITH_CODES else None
            error = row.error if by_error and row.reason in WITH_ERROR_LINES else None
            step = part.step.id if is_by_step and state is JobState.FAILED else None
            key = CauseKey(state, CauseId(row.reason, code, error), step)
            before, first = found.get(key, (0, part.only(row.example)))
            found[key] = before + row.count, first
    return found


def _counts(ledger: LedgerReader, part: JobRange) -> Iterator[tuple[JobState, CauseRow]]:
    step = part.step
    for state in (each for each in UNSUCCESSFUL if step.count(each)):
        if state is JobState.FAILED and len(part.positions) >= step.failed // 3:
            rows = ledger.jobs.count_failures_by_cause(step.id, part.positions)
        else:
            rows = ledger.jobs.count_by_cause(step.id, part.positions, state)
        yield from ((state, row) for row in rows)
    for (state, reason), positions in job_queries.spans(ledger, part):
        if state in UNSUCCESSFUL and reason:
            yield state, CauseRow(reason, None, NO_ERROR_MESSAGE, len(positions), positions.start)


def error_in_words(ledger: LedgerReader, batch: int, key: CauseKey) -> str | None:
    """Return what the error messages of all of a cause's jobs have in common."""
    rows = ledger.errors.in_batch(batch, key.id.error) if key.id.error else []
    return shared_text([row.kind for row in rows if key.step in (None, row.step)])


def positions_with_cause(
    ledger: LedgerReader, parts: Iterable[JobRange], cause: CauseId
) -> Intervals:
    """Find the jobs that have `cause`, among some parts of one step."""
    found = Intervals()
    for covering, wanted in join_nearby(parts):
        with_cause = _with_cause(ledger, covering, cause)
        found.update(both for positions in wanted for both in with_cause.within(positions))
    return found


def parts_with_cause(
    ledger: LedgerReader, parts: Iterable[JobRange], cause: CauseId
) -> list[JobRange]:
    """Narrow parts of any steps to the jobs that have `cause`."""
    found: list[JobRange] = []
    for _, group in groupby(parts, key=lambda part: part.step.id):
        of_step = list(group)
        positions = positions_with_cause(ledger, of_step, cause)
        found += (JobRange(of_step[0].step, each) for each in positions)
    return found


def _with_cause(ledger: LedgerReader, part: JobRange, cause: CauseId) -> Intervals:
    found = Intervals()
    for state in UNSUCCESSFUL:
        found.update(runs_of(ledger.jobs.with_cause(part.step.id, part.positions, state, cause)))
    for status, positions in job_queries.spans(ledger, part):
        if status.state in UNSUCCESSFUL and cause.matches(status.reason, None, NO_ERROR_MESSAGE):
            found.add(positions)
    return found
