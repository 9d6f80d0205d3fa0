"""The queries that find jobs across batches. `ledger/selection.py` puts their answers together."""

from collections.abc import Iterator

from surefoot.ledger.drivers.base import Row
from surefoot.ledger.tables.base import Tables, bounds
from surefoot.ledger.tables.batches import BatchRow
from surefoot.protocol.states import JobState, Reason


class EndingRow(Row):
    """Consecutive jobs that ended in one state at one time. They may have run again since."""

    at: float
    start: int
    stop: int


class ReasonRow(Row):
    """The reason for the state of one job."""

    position: int
    reason: Reason | None


class LastAttemptRow(Row):
    """Where a job last ran, and when that attempt ended or, if it is running, when it started."""

    position: int
    node: str
    at: float


class SubmitterRow(Row):
    """A user who has submitted work to a project."""

    name: str
    project: str


class SelectionReads(Tables):
    """Finds batches, steps and jobs by time, state and node."""

    def steps_with_endings(self, state: JobState, since: float) -> list[int]:
        return self._database.column(int, "steps_with_endings_since", state=state, since=since)

    def endings(self, step: int, state: JobState, since: float) -> Iterator[EndingRow]:
        """Yield the times at which a step's jobs ended in `state`, newest first."""
        return self._database.stream(
            EndingRow, "endings_of_step", step=step, state=state, since=since
        )

    def batches_live_since(self, since: float) -> list[BatchRow]:
        """List the batches that are unfinished, or that ended at `since` or later."""
        return self._database.all(BatchRow, "batches_live_since", since=since)

    def reasons(self, step: int, positions: range, state: JobState) -> Iterator[ReasonRow]:
        """Yield the jobs that have rows, in any one state other than `succeeded`."""
        return self._database.stream(
            ReasonRow, "reasons_in_state", **bounds(step, positions), state=state
        )

    def last_attempts(self, step: int, positions: range) -> Iterator[LastAttemptRow]:
        return self._database.stream(LastAttemptRow, "last_attempts", **bounds(step, positions))

    def node_ids(self, id_or_name: str) -> list[str]:
        """List the nodes with this id or name. A machine is a new node each time that it starts."""
        return self._database.column(str, "node_ids_named", name=id_or_name)

    def node_names(self) -> list[str]:
        return self._database.column(str, "node_names")

    def submitters(self) -> list[SubmitterRow]:
        return self._database.all(SubmitterRow, "submitters")
