"""Read every job of an address in order, holding only a few in memory at a time.

This is several times quicker than a `JobView` for each job. It is still a long read, so give it a
snapshot.
"""

from collections.abc import Iterator
from heapq import merge
from itertools import islice
from operator import attrgetter
from typing import NamedTuple

from surefoot.core.model.intervals import Intervals
from surefoot.core.model.statuses import CACHED, VACANT, JobStatus
from surefoot.ledger import job_queries
from surefoot.ledger.addresses import JobRange, join_nearby
from surefoot.ledger.reader import LedgerReader
from surefoot.ledger.spec_cache import StoredStep
from surefoot.ledger.tables.base import decode_returns
from surefoot.ledger.tables.job_figures import FiguresRow
from surefoot.protocol.states import JobState, Reason

_JOBS_PER_QUERY = 1000


class ScannedJob(NamedTuple):
    """One job, with its returns and the figures of its last attempt."""

    step: StoredStep
    figures: FiguresRow
    returns: dict[str, str]

    def address(self) -> str:
        return self.step.address(self.figures.position)

    def values(self) -> dict[str, str]:
        return self.step.jobs.values(self.figures.position)


class JobScan:
    """The jobs in `parts` that have the given state and reason. None means any."""

    def __init__(
        self,
        ledger: LedgerReader,
        parts: list[JobRange],
        state: JobState | None = None,
        reason: Reason | None = None,
    ) -> None:
        self.ledger = ledger
        self.parts = [part for part in parts if state is None or part.step.count(state)]
        self._state = state
        self._reason = reason
        self._hides_vacant: dict[int, bool] = {}

    def count(self) -> int:
        total = 0
        for cover, wanted in self._groups():
            step, is_whole = cover.step, len(cover.positions) == cover.step.total
            if len(wanted) > 1 or self._reason:
                total += sum(1 for _ in self._rows(cover, wanted))
                total += sum(len(positions) for _, positions in self._spans(cover, wanted))
            elif is_whole:
                status = job_queries.step_status(self.ledger, [cover])
                total += getattr(status.counts, self._state) if self._state else status.total
            else:
                rows = self.ledger.jobs.count_by_status(step.id, cover.positions)
                total += sum(row.count for row in rows if self._state in (None, row.state))
                total += sum(len(positions) for _, positions in self._spans(cover, wanted))
        return total

    def count_in_state(self, state: JobState) -> int:
        if self._state not in (None, state):
            return 0
        return JobScan(self.ledger, self.parts, state, self._reason).count()

    def count_never_run(self) -> int:
        """Count the jobs that have neither an attempt nor a result. There may be billions."""
        spans = (span for group in self._groups() for span in self._spans(*group))
        return sum(len(positions) for status, positions in spans if status != CACHED)

    def jobs(self, most_never_run: int) -> Iterator[ScannedJob]:
        """Yield the jobs in order, but only the first `most_never_run` that have never run."""
        for cover, wanted in self._groups():
            spans = []
            for status, positions in self._spans(cover, wanted):
                if status != CACHED:
                    positions = positions[:most_never_run]
                    most_never_run -= len(positions)
                spans.append((status, positions))
            without_rows = (FiguresRow(at, *status) for status, span in spans for at in span)
            rows = merge(self._rows(cover, wanted), without_rows, key=attrgetter("position"))
            while batch := list(islice(rows, _JOBS_PER_QUERY)):
                yield from self._with_returns(self.ledger.specs.step(cover.step.id), batch)

    def _groups(self) -> Iterator[tuple[JobRange, list[range]]]:
        return join_nearby(part for part in self.parts if part.positions)

    def _rows(self, cover: JobRange, wanted: list[range]) -> Iterator[FiguresRow]:
        selected, step = Intervals(wanted), cover.step.id
        while rows := self.ledger.job_figures.first(
            step, cover.positions, self._state, _JOBS_PER_QUERY
        ):
            for row in rows:
                is_selected = len(wanted) == 1 or row.position in selected
                if is_selected and self._reason in (None, row.reason):
                    yield row
            if len(rows) < _JOBS_PER_QUERY:
                return
            cover = cover.starting_at(rows[-1].position + 1)

    def _spans(self, cover: JobRange, wanted: list[range]) -> Iterator[tuple[JobStatus, range]]:
        selected = Intervals(wanted)
        for status, positions in job_queries.spans(self.ledger, cover):
            is_wanted = self._state in (None, status.state) and self._reason in (
                None,
                status.reason,
            )
            if is_wanted and not (status in VACANT and self._is_hiding_vacant(cover)):
                yield from ((status, each) for each in selected.within(positions))

    def _is_hiding_vacant(self, cover: JobRange) -> bool:
        step = cover.step
        if step.id not in self._hides_vacant:
            self._hides_vacant[step.id] = job_queries.hidden_positions(self.ledger, step) > 0
        return self._hides_vacant[step.id]

    def _with_returns(self, step: StoredStep, rows: list[FiguresRow]) -> Iterator[ScannedJob]:
        of_results = {}
        cached = [row.position for row in rows if row.reason is Reason.CACHED]
        if cached:
            of_results = self.ledger.results.returns_of(step.id, range(cached[0], cached[-1] + 1))
        for row in rows:
            if row.reason is Reason.CACHED:
                # Its attempts, if it has any, did not make its result.
                figures = FiguresRow(row.position, row.state, row.reason, row.attempts)
                yield ScannedJob(step, figures, of_results.get(row.position, {}))
            else:
                yield ScannedJob(step, row, decode_returns(row.returns))
