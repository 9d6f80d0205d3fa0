"""Function calls: their pickles, and what they returned or raised."""

from collections.abc import Iterable, Iterator, Sequence

from surefoot.ledger.drivers.base import Row
from surefoot.ledger.tables.base import Tables, bounds
from surefoot.ledger.tables.job_parameters import AttemptKey
from surefoot.protocol import codec
from surefoot.spec.calls import CallPage, Piece, stored_piece


class _ValueRow(Row):
    position: int
    value: bytes | None
    value_digest: str | None
    value_size: int | None

    def piece(self) -> Piece:
        if self.value_digest:
            return stored_piece(self.value_digest, self.value_size or 0)
        return self.value or b""


class _PageRow(Row):
    data: bytes


class _IdRow(Row):
    id: int


class Raised(AttemptKey):
    """The pickled exception that ended an attempt."""

    raised: bytes


class CallReads(Tables):
    """Looks up calls. `Specs` caches their pages."""

    def page_start(self, step: int, position: int) -> int:
        return self._database.one_value(int, "call_page_start", step=step, position=position)

    def page(self, step: int, start: int) -> CallPage:
        data = self._database.one_value(bytes, "call_page", step=step, start=start)
        return codec.decode(data, CallPage)

    def pages_of_batch(self, batch: int) -> Iterator[CallPage]:
        for row in self._database.stream(_PageRow, "call_pages_of_batch", batch=batch):
            yield codec.decode(row.data, CallPage)

    def values(self, step: int, positions: range) -> dict[int, Piece]:
        """Map the position of each call whose result stands to its pickled value."""
        rows = self._database.all(_ValueRow, "call_values", **bounds(step, positions))
        return {row.position: row.piece() for row in rows}

    def with_dropped_values(self, results: Iterable[int]) -> set[int]:
        """Return those of `results` whose values `gc` has removed from the store."""
        rows = self._database.among(_IdRow, "results_with_dropped_values", results)
        return {row.id for row in rows}

    def raised(self, step: int, position: int, attempt: int) -> bytes | None:
        return self._database.first_value(bytes, "raised", step=step, position=position, id=attempt)


class CallWrites(CallReads):
    """Saves calls and their exceptions. A call's value is saved with its result."""

    def insert_page(self, step: int, page: CallPage) -> None:
        self._database.run("insert_call_page", step=step, start=page.start, data=codec.encode(page))

    def save_raised(self, raised: Sequence[Raised]) -> None:
        self._database.write("save_raised", raised)
