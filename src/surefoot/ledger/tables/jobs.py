"""Jobs, and the spans that stand for the jobs that have no row.

A job gets a row when it is first assigned to a node. Jobs are written only by `save_state`.
"""

from collections.abc import Iterator

from surefoot.core.model.statuses import JobStatus
from surefoot.ledger.drivers.base import Row
from surefoot.ledger.tables.base import Tables, bounds
from surefoot.protocol.causes import CauseId
from surefoot.protocol.states import JobState, Reason


class JobRow(Row):
    """A job that has been assigned to a node at least once."""

    position: int
    state: JobState
    reason: Reason | None
    current_attempt: int | None
    accepted_attempt: int | None
    attempts: int
    failures: int
    losses: int
    evictions: int
    moved: bool
    """True if the job has been moved off preemptible nodes."""
    memory_bytes: int | None
    output_sequence: int | None
    """The job's place in the order in which jobs ended, if it printed anything."""

    @property
    def status(self) -> JobStatus:
        return JobStatus(self.state, self.reason)


class FirstJobsRow(Row):
    """A range of a step's jobs that start before the rest of their batch."""

    step: int
    start: int
    stop: int


class SpanRow(Row):
    """Consecutive jobs that have the same status and have never been assigned to a node."""

    state: JobState
    reason: str
    """Empty if there is no reason. It cannot be NULL, because it is part of the table's key."""
    start: int
    stop: int

    @property
    def status(self) -> JobStatus:
        return JobStatus(self.state, Reason(self.reason) if self.reason else None)


class StatusCountRow(Row):
    """The number of jobs that have one state and reason."""

    state: JobState
    reason: Reason | None
    count: int


class CauseRow(Row):
    """The number of jobs that have one reason, code and error, and the first one's position."""

    reason: Reason
    code: int | None
    """The exit code or the signal."""
    error: int
    count: int
    example: int


class CellCountRow(Row):
    """The number of jobs in one cell of a grid."""

    cell: int
    count: int


class JobReads(Tables):
    """Lists and counts the jobs at some positions of one step.

    Only `spans` covers the jobs that have no row.
    """

    def first_jobs(self, batch: int, from_step: int) -> list[FirstJobsRow]:
        """List the jobs that `set --first` chose, in a batch's steps from `from_step` on."""
        return self._database.all(FirstJobsRow, "first_jobs", batch=batch, from_step=from_step)

    def spans(self, step: int, positions: range) -> list[SpanRow]:
        """List the spans that overlap `positions`."""
        return self._database.all(SpanRow, "spans", **bounds(step, positions))

    def first(self, step: int, positions: range, limit: int) -> list[JobRow]:
        return self._database.all(JobRow, "jobs", **bounds(step, positions), limit=limit)

    def in_state(
        self, step: int, positions: range, state: JobState, limit: int
    ) -> Iterator[JobRow]:
        # Succeeded jobs need their own query, because the index of states leaves them out.
        if state is JobState.SUCCEEDED:
            return self._database.stream(
                JobRow, "succeeded_jobs", **bounds(step, positions), limit=limit
            )
        return self._database.stream(
            JobRow, "jobs_in_state", **bounds(step, positions), state=state, limit=limit
        )

    def positions_in_state(self, step: int, state: JobState) -> Iterator[int]:
        """Yield the positions of the jobs in any one state other than `succeeded`."""
        return self._database.stream_column(int, "positions_in_state", step=step, state=state)

    def positions_with(self, step: int, positions: range, status: JobStatus) -> Iterator[int]:
        """Yield the positions of the jobs that have a row and a status other than `succeeded`."""
        where = bounds(step, positions) | status._asdict()
        return self._database.stream_column(int, "positions_with_status", **where)

    def with_output_since(
        self, step: int, positions: range, sequence: int, limit: int
    ) -> list[JobRow]:
        """List the jobs that printed something and ended after `sequence`, as they ended."""
        return self._database.all(
            JobRow,
            "jobs_with_output_since",
            **bounds(step, positions),
            sequence=sequence,
            limit=limit,
        )

    def printed_positions(self, step: int, limit: int) -> list[int]:
        """List the positions of jobs that printed something, in the order in which they ended."""
        return self._database.column(int, "printed_positions", step=step, limit=limit)

    def first_printed_positions(self, step: int, positions: range, limit: int) -> list[int]:
        return self._database.column(
            int, "first_printed_positions", **bounds(step, positions), limit=limit
        )

    def that_may_have_output(self, step: int, positions: range, limit: int) -> list[JobRow]:
        """List the jobs that printed something or have not ended, by position."""
        return self._database.all(
            JobRow, "jobs_that_may_have_output", **bounds(step, positions), limit=limit
        )

    def count_vacant(self, step: int) -> int:
        """Count the positions that have a status in `VACANT`."""
        return self._database.one_value(int, "count_vacant", step=step)

    def count_omitted(self, step: int, positions: range) -> list[StatusCountRow]:
        """Count the omitted jobs by their reason, whether or not they have a row."""
        return self._database.all(StatusCountRow, "count_omitted", **bounds(step, positions))

    def count_by_status(self, step: int, positions: range) -> list[StatusCountRow]:
        return self._database.all(StatusCountRow, "count_jobs", **bounds(step, positions))

    def count_by_cause(self, step: int, positions: range, state: JobState) -> list[CauseRow]:
        return self._database.all(CauseRow, "causes", **bounds(step, positions), state=state)

    def count_failures_by_cause(self, step: int, positions: range) -> list[CauseRow]:
        """This is quicker than `count_by_cause`, unless most failures are outside `positions`."""
        return self._database.all(CauseRow, "causes_of_failure", **bounds(step, positions))

    def with_cause(self, step: int, positions: range, state: JobState, cause: CauseId) -> list[int]:
        """List the positions of the jobs that have rows, and have `state` and `cause`."""
        return self._database.column(
            int,
            "positions_with_cause",
            **bounds(step, positions),
            state=state,
            reason=cause.reason,
            code=-1 if cause.code is None else cause.code,
            error=-1 if cause.error is None else cause.error,
        )

    def count_by_cell(
        self, step: int, positions: range, state: JobState, cell_size: int
    ) -> list[CellCountRow]:
        return self._database.all(
            CellCountRow, "count_in_cells", **bounds(step, positions), state=state, size=cell_size
        )
