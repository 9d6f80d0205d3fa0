"""Notes about jobs for a batch's summary, such as files that a job left behind."""

from collections.abc import Iterable

from surefoot.ledger.drivers.base import Row
from surefoot.ledger.tables.base import Tables, bounds
from surefoot.protocol.states import NoteKind
from surefoot.spec.text import printable


class NoteKindRow(Row):
    """A kind of note that one step has."""

    step: int
    kind: NoteKind


class NoteRow(Row):
    """A note about the job at one position."""

    position: int
    text: str


class NoteReads(Tables):
    """Lists and counts notes."""

    def kinds(self, batch: int) -> list[NoteKindRow]:
        return self._database.all(NoteKindRow, "kinds_of_notes", batch=batch)

    def first(self, step: int, positions: range, kind: NoteKind, limit: int) -> list[NoteRow]:
        return self._database.all(
            NoteRow, "notes", **bounds(step, positions), kind=kind, limit=limit
        )

    def count(self, step: int, positions: range, kind: NoteKind) -> int:
        return self._database.one_value(int, "count_notes", **bounds(step, positions), kind=kind)


class NoteWrites(NoteReads):
    """Adds and deletes notes."""

    def add(self, step: int, position: int, kind: NoteKind, texts: Iterable[str]) -> None:
        job = {"step": step, "position": position, "kind": kind}
        self._database.write("insert_note", [{**job, "text": printable(text)} for text in texts])

    def delete_about_results(self, jobs: Iterable[tuple[int, range]]) -> None:
        """Delete the notes that describe these jobs' results, which are no longer valid."""
        self._database.write("delete_notes_of_results", [bounds(*each) for each in jobs])
