"""The queries with which `audit` checks the ledger and rebuilds its derived data."""

from collections.abc import Iterator

from surefoot.ledger.drivers.base import Row, queries_named
from surefoot.ledger.tables.base import Tables
from surefoot.ledger.tables.objects import HolderKind


class TotalsRow(Row):
    """The size of the ledger's history."""

    batches: int
    jobs: int
    attempts: int


class ProblemRow(Row):
    """An inconsistency, and the batch whose derived rows could be rebuilt to fix it."""

    text: str
    batch: int | None


class HolderFilesRow(Row):
    """The encoded list of the stored files of one result, checkpoint or schedule."""

    kind: HolderKind
    id: int
    project: str
    files: bytes
    value_digest: str | None
    """The stored value of a function call."""
    is_wanted: bool
    """False for a result that the cache no longer offers."""


class LogSegmentRow(Row):
    """A log segment, and the size that the ledger expects it to have at least."""

    batch: int
    segment: int
    size: int


class AuditReads(Tables):
    """Runs the checks that are written in SQL, and reads what the other checks need."""

    def file_damage(self) -> list[str]:
        """Return the problems that the database's own integrity check finds."""
        return self._database.damage()

    def checks(self) -> list[Iterator[ProblemRow]]:
        """Return the problems that each check finds. A check runs only when it is iterated."""
        return [self._database.stream(ProblemRow, query) for query in queries_named("audit_")]

    def totals(self) -> TotalsRow:
        return self._database.one(TotalsRow, "totals")

    def holders(self) -> Iterator[HolderFilesRow]:
        return self._database.stream(HolderFilesRow, "holders_of_files")

    def log_segments(self) -> Iterator[LogSegmentRow]:
        return self._database.stream(LogSegmentRow, "log_segments")


class AuditWrites(AuditReads):
    """Rebuilds derived data."""

    def repair_shared_tables(self) -> None:
        for query in queries_named("repair_shared_"):
            self._database.run(query)

    def repair_batch(self, batch: int, now: float) -> None:
        for query in queries_named("repair_batch_"):
            self._database.run(query, batch=batch, now=now)

    def mark_log_lost(self, batch: int, segment: int) -> None:
        self._database.run("write_off_log", batch=batch, segment=segment)
