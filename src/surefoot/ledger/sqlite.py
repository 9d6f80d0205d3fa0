"""The ledger in SQLite, with full durability."""

import os
import sqlite3
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from surefoot.ledger.database import Database, LedgerError, Row, migrations, queries

_APPLICATION_ID = int.from_bytes(b"Sure")
# A commit that waits for a lock stalls the whole server, so it soon fails and is tried again.
_LOCK_WAIT_SECONDS = 2.0


class SqliteDatabase(Database):
    def __init__(self, path: str, read_only: bool = False) -> None:
        self.name = self.path = path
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
        self._refuse_newer(version)
        return version

    def _prepare(self, version: int) -> None:
        execute = self._connection.execute
        if version == 0:
            execute("PRAGMA auto_vacuum = INCREMENTAL")
        execute("PRAGMA journal_mode = WAL")
        execute("PRAGMA synchronous = FULL")
        execute("PRAGMA journal_size_limit = 16777216")
        for number, script in enumerate(migrations()[version:], version + 1):
            self._connection.executescript(
                f"BEGIN IMMEDIATE; {script}; PRAGMA application_id = {_APPLICATION_ID}; "
                f"PRAGMA user_version = {number}; COMMIT"
            )

    def close(self) -> None:
        self._connection.close()

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """One that writes nothing costs no sync."""
        with self._errors():
            self._connection.execute("BEGIN")
            try:
                yield
                self._connection.execute("COMMIT")
            finally:
                self._connection.rollback()

    def snapshot(self) -> Database:
        return SqliteDatabase(self.path, read_only=True)

    def _control(self, statement: str) -> None:
        with self._errors():
            if self._connection.in_transaction:
                self._connection.execute(statement)

    def rows(self, query: str, /, **parameters: object) -> Iterator[Row]:
        with self._errors():
            yield from self._connection.execute(self._queries[query], parameters)

    def all(self, query: str, /, **parameters: object) -> list[Row]:
        try:
            return self._connection.execute(self._queries[query], parameters).fetchall()
        except sqlite3.Error as error:
            raise self._translated(error) from error

    def _write(self, query: str, rows: Sequence[Mapping[str, object]]) -> int:
        with self._errors():
            return self._connection.executemany(self._queries[query], rows).rowcount

    def dump(self) -> Iterator[tuple[str, list[str], Iterator[Any]]]:
        """Give each table, after those that it refers to, with its columns and rows."""
        execute = self._connection.execute
        with self._errors():
            listed = "SELECT name FROM sqlite_master WHERE type = 'table' ORDER BY rowid"
            for (table,) in execute(listed).fetchall():
                if not table.startswith("sqlite_"):
                    rows = execute(f'SELECT * FROM "{table}"')
                    yield table, [column[0] for column in rows.description], rows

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
