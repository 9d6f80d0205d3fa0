"""What a table of many jobs shows of each: its returns, and the figures of its last attempt."""

from typing import NamedTuple

from surefoot.ledger.drivers.base import Row
from surefoot.ledger.tables.base import Tables, bounds, decode_returns
from surefoot.ledger.tables.steps import StepRow
from surefoot.protocol.states import JobState, Reason


class FiguresRow(Row):
    """A job's status and returns, with the figures of its last attempt."""

    position: int
    state: JobState
    reason: Reason | None
    attempts: int = 0
    node: str | None = None
    exit_code: int | None = None
    started_at: float | None = None
    ended_at: float | None = None
    cpu_seconds: float | None = None
    peak_memory_bytes: int | None = None
    returns: bytes | None = None


class RunningJob(NamedTuple):
    """A running job, with its latest returns."""

    position: int
    started_at: float | None
    returns: dict[str, str]


class _RunningRow(Row):
    position: int
    started_at: float | None
    returns: bytes | None


class JobFigureReads(Tables):
    """Reads the returns and figures of many jobs with one query."""

    def first(
        self, step: int, positions: range, state: JobState | None, limit: int
    ) -> list[FiguresRow]:
        """List the first jobs that have a row, by position."""
        return self._database.all(
            FiguresRow, "job_figures", **bounds(step, positions), state=state or "", limit=limit
        )

    def steps_with_returns(self, steps: list[StepRow], results: int) -> set[int]:
        """Return the ids of those of a batch's `steps` in which a job has returned something.

        Among the cached jobs of a step, only the first `results` positions are looked at.
        """
        ids = {step.id for step in steps}
        if not ids:
            return ids
        wanted = {"batch": steps[0].batch, "first": min(ids), "last": max(ids), "results": results}
        return ids.intersection(self._database.column(int, "steps_with_returns", **wanted))

    def first_returns(self, step: StepRow, limit: int) -> list[dict[str, str]]:
        """List the returns of a step's first attempts and cached results that have any."""
        found = self._database.column(bytes, "first_returns_of_attempts", step=step.id, limit=limit)
        if step.cached:
            found += self._database.column(
                bytes, "first_returns_of_results", step=step.id, limit=limit
            )
        return [*map(decode_returns, found)]

    def running(self, step: int, positions: range, limit: int) -> list[RunningJob]:
        """List the first running jobs, by position."""
        rows = self._database.all(
            _RunningRow, "returns_of_running_jobs", **bounds(step, positions), limit=limit
        )
        return [
            RunningJob(row.position, row.started_at, decode_returns(row.returns)) for row in rows
        ]
