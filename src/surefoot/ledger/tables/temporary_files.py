"""The stored objects that jobs hold as temporary outputs, and which of them are due to go."""

from collections.abc import Iterable, Iterator

from surefoot.ledger.drivers.base import Row
from surefoot.ledger.tables.base import Tables, bounds, decode_returns


class TakenResultRow(Row):
    """The result that the job at one position has."""

    position: int
    result: int


class TemporaryUseRow(Row):
    """A job that has an object as a temporary output."""

    batch: int
    name: str
    """The name of the job's step."""
    position: int
    is_held: bool
    """True if the object must stay until a batch ends, whatever the job's readers do."""


class TemporaryFileReads(Tables):
    """Finds the temporary objects that may be dropped, and what else needs them."""

    def unrecorded_results(self, step: int, positions: range) -> list[TakenResultRow]:
        return self._database.all(
            TakenResultRow, "results_without_temporary_files", **bounds(step, positions)
        )

    def due(self, limit: int) -> list[str]:
        """List the digests that some job no longer needs. A digest may be listed twice."""
        return self._database.column(str, "due_temporary_files", limit=limit)

    def uses(self, digest: str) -> Iterator[TemporaryUseRow]:
        """Yield the jobs of live batches, and of batches that live batches read."""
        return self._database.stream(TemporaryUseRow, "uses_of_temporary_file", digest=digest)

    def has_object(self, digest: str) -> bool:
        return self._database.exists("object_is_temporary", digest=digest)

    def has_other_use(self, digest: str) -> bool:
        """Return whether an object is also an input, a checkpoint or an output that is kept."""
        return self._database.exists("object_is_not_only_temporary", digest=digest)

    def being_made_again(self, step: int) -> list[int]:
        return self._database.column(int, "positions_being_made_again", step=step)

    def returns_of(self, result: int) -> dict[str, str]:
        return decode_returns(self._database.first_value(bytes, "returns_of_result", id=result))


class TemporaryFileWrites(TemporaryFileReads):
    """Records temporary objects, and moves them towards deletion."""

    def add(self, step: int, position: int, result: int, digests: Iterable[str]) -> None:
        job = {"step": step, "position": position, "result": result}
        self._database.write("insert_temporary_file", [{**job, "digest": d} for d in digests])

    def pin(self, step: int, position: int) -> None:
        """Keep a job's temporary outputs until its batch ends."""
        self._database.run("pin_temporary_files", step=step, position=position)

    def mark_due(self, step: int, positions: range) -> bool:
        """Return whether these jobs have any temporary object that has not been dropped."""
        return self._database.changed("mark_temporary_files_due", **bounds(step, positions)) > 0

    def clear_due(self, digests: Iterable[str]) -> None:
        self._database.write("clear_due_temporary_file", [{"digest": each} for each in digests])
