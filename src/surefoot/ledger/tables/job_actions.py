"""The jobs that each command changed, and who gave the command. `save_state` writes the rows."""

from collections.abc import Iterator, Mapping

from surefoot.core.model.intervals import Intervals
from surefoot.ledger.drivers.base import Row
from surefoot.ledger.tables.base import Tables, bounds


class JobActionRow(Row):
    """Consecutive jobs of one step that a command changed."""

    step: int
    sequence: int
    start: int
    stop: int
    action: str
    """An `Action`, or one of the two names in `core.jobs.first`."""
    who: str | None
    """None if Surefoot itself acted, as it does when a backup is restored."""
    at: float

    @property
    def positions(self) -> range:
        return range(self.start, self.stop)


class JobActionReads(Tables):
    """Looks up who acted on jobs."""

    def within(self, batch: int, jobs: Mapping[int, Intervals]) -> Iterator[JobActionRow]:
        """Yield the changes to any of `jobs`, oldest first. `jobs` has positions by step id."""
        if len(jobs) == 1:
            ((step, positions),) = jobs.items()
            where = bounds(step, positions.extent())
            rows = self._database.stream(JobActionRow, "job_actions_of_step", **where)
        else:
            rows = self._database.stream(JobActionRow, "job_actions_of_batch", batch=batch)
        for row in rows:
            if row.step in jobs and any(jobs[row.step].within(row.positions)):
                yield row
