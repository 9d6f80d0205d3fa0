"""The folded text by which batches are found. `core/search.py` says what matches."""

import re
from collections.abc import Iterator, Sequence
from itertools import groupby, islice
from typing import NamedTuple

from surefoot.core.search import BatchText, Match, folded, match, spaced_words
from surefoot.ledger.drivers.base import Row
from surefoot.ledger.tables.base import Tables
from surefoot.protocol.overviews import StateFilter
from surefoot.spec.batch import BatchSpec

_ROWS_PER_QUERY = 50
_FILLED_PER_CALL = 2000


class _TextRow(Row):
    batch: int
    name: str
    steps: str
    commands: str

    def text(self) -> BatchText:
        return BatchText(self.name, self.steps, self.commands)


class _StepRow(Row):
    batch: int
    batch_name: str
    name: str | None
    command: str | None


class BatchFilter(NamedTuple):
    """The conditions of a search, other than its text."""

    projects: Sequence[str] | None = None
    """None means every project."""
    owner: str = ""
    state: StateFilter = ""


class SearchReads(Tables):
    """Finds batches, newest first. Each generator reads more rows only when they are asked for."""

    def batches(self, wanted: BatchFilter, among: range) -> Iterator[int]:
        return (row.batch for row in self._rows(wanted, among, "name", []))

    def matching(self, wanted: BatchFilter, among: range, phrase: str, how: Match) -> Iterator[int]:
        """Yield the batches that match a folded phrase exactly as well as `how`."""
        rows = self._rows(wanted, among, *_patterns(phrase, how))
        return (row.batch for row in rows if match(phrase, row.text()) is how)

    def ranges_to_search(self, wanted: BatchFilter, among: range, phrase: str) -> list[range]:
        """Narrow `among` to single batches, newest first, if only a few can match the phrase.

        A search for a rare word then reads all of the text once, and not once for each `Match`.
        """
        rows = self._rows(wanted, among, *_patterns(phrase, Match.COMMAND))
        newest = [range(row.batch, row.batch + 1) for row in islice(rows, _ROWS_PER_QUERY)]
        return newest if len(newest) < _ROWS_PER_QUERY else [among]

    def lacks_text(self) -> bool:
        return self._database.exists("batches_without_text", limit=1)

    def _rows(
        self, wanted: BatchFilter, among: range, field: str, patterns: list[str]
    ) -> Iterator[_TextRow]:
        first, second, third, *_ = [*patterns, "%", "%", "%"]
        before = among.stop
        while True:
            rows = self._database.among(
                _TextRow,
                "search_batches",
                [""] if wanted.projects is None else wanted.projects,
                in_every_project=wanted.projects is None,
                owner=wanted.owner,
                state=wanted.state,
                field=field,
                first=first,
                second=second,
                third=third,
                oldest=among.start,
                before=before,
                limit=_ROWS_PER_QUERY,
            )
            # A long list of projects takes several statements, and each has its own limit.
            rows = sorted(rows, key=lambda row: -row.batch)[:_ROWS_PER_QUERY]
            yield from rows
            if len(rows) < _ROWS_PER_QUERY:
                return
            before = rows[-1].batch


def _patterns(phrase: str, how: Match) -> tuple[str, list[str]]:
    """Return a field, and LIKE patterns that let through every batch that matches as `how`.

    The query tests only three patterns, so the longest come first. `match` has the last word.
    """
    if how in (Match.WHOLE_NAME, Match.START_OF_NAME):
        return "name", [_escaped(phrase) + ("%" if how is Match.START_OF_NAME else "")]
    words = sorted(phrase.split(), key=len, reverse=True)
    if how is Match.WORDS_OF_NAME:
        return "name_words", [f"%{spaced_words(word)}%" for word in words]
    field = {Match.PART_OF_NAME: "name", Match.STEP_NAME: "steps", Match.COMMAND: "commands"}[how]
    return field, [f"%{_escaped(word)}%" for word in words]


def _escaped(text: str) -> str:
    return re.sub("[!%_]", r"!\g<0>", text)


class SearchWrites(SearchReads):
    """Keeps each batch's text in step with its submissions."""

    def add_submission(self, batch: int, spec: BatchSpec) -> None:
        row = self._database.first(_TextRow, "batch_text", batch=batch) if spec.into else None
        before = row.text() if row else BatchText(folded(spec.name))
        names, commands = (s.name for s in spec.steps), (s.described() for s in spec.steps)
        self._database.write("save_batch_text", [_saved(batch, before.with_steps(names, commands))])

    def fill_in_some_text(self) -> None:
        """Fold the text of some batches from an older format, which a migration cannot do."""
        batches = self._database.column(int, "batches_without_text", limit=_FILLED_PER_CALL)
        steps, saved = self._database.among(_StepRow, "steps_to_search", batches), []
        for batch, group in groupby(steps, key=lambda row: row.batch):
            rows = list(group)
            names, commands = (r.name or "" for r in rows), (r.command or "" for r in rows)
            text = BatchText(folded(rows[0].batch_name)).with_steps(names, commands)
            saved.append(_saved(batch, text))
        self._database.write("save_batch_text", saved)


def _saved(batch: int, text: BatchText) -> dict[str, object]:
    return {"batch": batch, "name_words": spaced_words(text.name), **text._asdict()}
