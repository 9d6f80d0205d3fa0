"""The SQLite connection: durability settings, migrations, and queries by name."""

import os
import re
import sqlite3
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import cache
from typing import Any

from surefoot.errors import BadInput, Unavailable

Row = Any
"""A row, indexed by column name."""
_HERE = os.path.dirname(__file__)
_MIGRATIONS = "migrations/sqlite"
_APPLICATION_ID = int.from_bytes(b"Sure")
# A commit that waits for a lock stalls the whole server, so it soon fails and is tried again.
_LOCK_WAIT_SECONDS = 2.0


class LedgerError(Unavailable):
    pass


class StaleWrite(LedgerError):
    """A guard in the SQL refused what the core decided."""


@cache
def _read_files(folder: str) -> list[str]:
    texts = []
    for name in sorted(os.listdir(os.path.join(_HERE, folder))):
        with open(os.path.join(_HERE, folder, name), encoding="utf-8") as file:
            texts.append(file.read())
    return texts


@cache
def queries() -> dict[str, str]:
    named = re.compile(r"^-- name: (\w+)\n(.*?;)$(?=\s*(?:^-- name:|\Z))", re.MULTILINE | re.DOTALL)
    return {name: sql for text in _read_files("queries") for name, sql in named.findall(text)}


class Database:
    def __init__(self, path: str, read_only: bool = False) -> None:
        self.path = path
        self._queries = queries()
        with self._errors():
            self._connection = sqlite3.connect(path, _LOCK_WAIT_SECONDS, isolation_level=None)
            self._connection.row_factory = sqlite3.Row
            try:
                version = self._format_version()
                if read_only:
                    self._connection.execute("PRAGMA query_only = ON")
                else:
                    self._prepare(version)
            except BaseException:
                self._connection.close()
                raise

    def _format_version(self) -> int:
        execute = self._connection.execute
        version: int = execute("PRAGMA user_version").fetchone()[0]
        is_empty = not execute("SELECT 1 FROM sqlite_master").fetchone()
        if not is_empty and execute("PRAGMA application_id").fetchone()[0] != _APPLICATION_ID:
            raise LedgerError(f"{self.path} is not a Surefoot ledger. It was left untouched.")
        if version > len(_read_files(_MIGRATIONS)):
            raise LedgerError(
                f"the ledger {self.path} has format {version}, and this Surefoot knows up to "
                f"{len(_read_files(_MIGRATIONS))}. Upgrade Surefoot. The ledger was left untouched."
            )
        return version

    def _prepare(self, version: int) -> None:
        execute = self._connection.execute
        if version == 0:
            execute("PRAGMA auto_vacuum = INCREMENTAL")
        execute("PRAGMA journal_mode = WAL")
        execute("PRAGMA synchronous = FULL")
        execute("PRAGMA journal_size_limit = 16777216")
        for number, script in enumerate(_read_files(_MIGRATIONS)[version:], version + 1):
            self._connection.executescript(
                f"BEGIN IMMEDIATE; {script}; PRAGMA application_id = {_APPLICATION_ID}; "
                f"PRAGMA user_version = {number}; COMMIT"
            )

    def close(self) -> None:
        self._connection.close()

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """Commit on leaving, unless by an exception. One that writes nothing costs no sync."""
        with self._errors():
            self._connection.execute("BEGIN")
            try:
                yield
                self._connection.execute("COMMIT")
            finally:
                self._connection.rollback()

    @contextmanager
    def trial(self, keep: bool) -> Iterator[None]:
        """Within a transaction: undo what is written here if it raises, or unless `keep`."""
        with self._errors():
            self._connection.execute("SAVEPOINT trial")
            try:
                yield
            except BadInput:
                keep = False
                raise
            finally:
                if self._connection.in_transaction:
                    if not keep:
                        self._connection.execute("ROLLBACK TO trial")
                    self._connection.execute("RELEASE trial")

    def rows(self, query: str, /, **parameters: object) -> Iterator[Row]:
        """Stream rows. Use this for results that may be large, and `all` otherwise."""
        with self._errors():
            yield from self._connection.execute(self._queries[query], parameters)

    def all(self, query: str, /, **parameters: object) -> list[Row]:
        try:
            return self._connection.execute(self._queries[query], parameters).fetchall()
        except sqlite3.Error as error:
            raise self._translated(error) from error

    def one(self, query: str, /, **parameters: object) -> Row:
        """Return the first row, or None."""
        return next(iter(self.all(query, **parameters)), None)

    def write(self, query: str, rows: Iterable[Mapping[str, object]]) -> None:
        """Run a statement for each of `rows`."""
        if rows:
            with self._errors():
                self._connection.executemany(self._queries[query], rows)

    def write_guarded(self, query: str, rows: list[dict[str, object]]) -> None:
        """Run a statement that must change exactly one row each time."""
        if rows:
            with self._errors():
                changed = self._connection.executemany(self._queries[query], rows).rowcount
            if changed != len(rows):
                raise StaleWrite(f"the ledger refused {len(rows) - changed} writes of {query}.")

    def damage(self) -> list[str]:
        with self._errors():
            found = [row[0] for row in self._connection.execute("PRAGMA integrity_check(20)")]
        return [f"SQLite reports: {line}" for line in found if line != "ok"]

    @contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.Error as error:
            raise self._translated(error) from error

    def _translated(self, error: sqlite3.Error) -> LedgerError:
        cause = str(error)
        code = getattr(error, "sqlite_errorcode", 0) & 0xFF
        if code in (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR, sqlite3.SQLITE_CANTOPEN):
            # SQLite gives several names to a full disk.
            folder = os.path.dirname(self.path)
            if os.path.isdir(folder) and os.statvfs(folder).f_bavail < 64:
                cause = "the disk is full (no space left on device)"
        return LedgerError(f"the ledger {self.path} failed: {cause}.")
