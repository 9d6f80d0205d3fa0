"""What a search of the Batches page costs when the ledger has very many batches."""

import sqlite3
import statistics
from collections.abc import Iterator
from contextlib import closing
from urllib.parse import quote

from benchmarks.dashboard import page_seconds, visitor_of
from benchmarks.rig import Figure, Home, new_home

_BATCHES = 100_000
_NUMBERS = f"WITH RECURSIVE n(i) AS (SELECT 2 UNION ALL SELECT i + 1 FROM n WHERE i < {_BATCHES})"
_NEW_VALUES = {
    "batch": {"id": "i", "name": "'Prüfung shot_' || i"},
    "step": {"id": "i", "batch": "i"},
    "step_spec": {
        "step": "i",
        "command": "'render --city zurich --quality high --output frames/{i}.exr scene' || i",
    },
    "batch_text": {"batch": "i", "is_filled": "FALSE"},
}
_SEARCHES = {
    "zurich": "the oldest batch's name, which every other batch has in its command",
    "shot": "a word of every batch's name",
    "77777 prufung": "two words of one batch's name",
    "#5": "a batch's number",
    "nowhere": "a word that no batch has",
}


def _copy_first_batch(home: Home) -> None:
    """Add the rows that a search reads, as an upgrade from an older format would leave them."""
    with closing(sqlite3.connect(home.path / "ledger.db")) as ledger, ledger:
        for table, changed in _NEW_VALUES.items():
            columns = [row[1] for row in ledger.execute(f"PRAGMA table_info({table})")]
            values = ", ".join(changed.get(column, column) for column in columns)
            ledger.execute(f"{_NUMBERS} INSERT INTO {table} SELECT {values} FROM {table}, n")
        ledger.execute("UPDATE counter SET last_batch = ?", (_BATCHES,))


def search_batches(rounds: int) -> Iterator[Figure]:
    with new_home() as home:
        home.seconds("run", "--name", "Zürich", "--", "true")
        home.seconds("server", "stop")
        _copy_first_batch(home)
        upgrade = home.seconds("status", "1")
        yield Figure("the first start after an upgrade, with 100,000 batches", upgrade, " s", "")
        visitor = visitor_of(home)
        for text, what in _SEARCHES.items():
            times = [page_seconds(visitor, f"/ui/?text={quote(text)}") for _ in range(3 * rounds)]
            yield Figure(f"a search for {what}", statistics.median(times), " s", text, 0.5)
