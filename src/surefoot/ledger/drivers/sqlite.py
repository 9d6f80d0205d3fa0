"""The SQLite driver. Every commit is synced to disk.

It uses the SQLite that Python was built with, which can be old. So no query or migration may need a
newer version than `_OLDEST`: that rules out `RETURNING`, `UPDATE ... FROM` and `DROP COLUMN`.
"""

import os
import re
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from functools import cache
from graphlib import TopologicalSorter
from itertools import zip_longest
from operator import attrgetter, itemgetter
from types import NoneType
from typing import Any
from urllib.parse import quote

from surefoot.ledger.drivers.base import (
    PARAMETER,
    Columns,
    Database,
    ParameterList,
    Parameters,
    Values,
    migrations,
    queries,
)
from surefoot.ledger.errors import LedgerError
from surefoot.protocol.states import JobState, Reason

_OTHER_PYTHON = "Next: install Surefoot with another Python, such as one from conda-forge or uv"
try:
    import sqlite3
except ImportError as error:
    raise LedgerError(f"this Python cannot load SQLite: {error}. {_OTHER_PYTHON}") from None

VERSION = sqlite3.sqlite_version
_OLDEST = (3, 26)  # RHEL 8 has this version.
_APPLICATION_ID = int.from_bytes(b"Sure")
# A commit that waits for a lock stalls the whole server, so it fails quickly and is retried.
_LOCK_WAIT_SECONDS = 2.0
# Checking a larger ledger would slow down every start. A larger ledger is checked only after damage
# has been seen, and by `audit`.
_CHECKED_UP_TO_BYTES = 2 << 20
_PAGES_PER_COMMIT = 500
_VALUES_PER_QUERY = 128
_ROWS_PER_PAGE = 32
_TABLE_CHANGE = re.compile(
    r"^(CREATE|DROP|ALTER) TABLE (?:IF (?:NOT )?EXISTS )?(\w+)(?:\s+RENAME TO (\w+))?", re.MULTILINE
)

# Without an adapter, sqlite3 does a slow search for one each time it binds a value of these types.
sqlite3.register_adapter(NoneType, dict[None, None]().get)
sqlite3.register_adapter(bool, int)
sqlite3.register_adapter(JobState, str)
sqlite3.register_adapter(Reason, str)


@cache
def _by_position(query: str, is_mapping: bool) -> tuple[str, Callable[[Any], tuple[Any, ...]]]:
    """Rewrite a query with positional parameters, and give a function that reads them from a row.

    Binding parameters by name would take longer than the write itself.
    """
    names = PARAMETER.findall(statement := queries()[query])
    read: Any = itemgetter if is_mapping else attrgetter
    if len(names) > 1:
        return PARAMETER.sub("?", statement), read(*names)
    return PARAMETER.sub("?", statement), lambda row: tuple(read(name)(row) for name in names)


@cache
def _among(query: str, length: int) -> tuple[str, list[str]]:
    names = [f"value{number}" for number in range(length)]
    return queries()[query].replace(":values", ", ".join(f":{name}" for name in names)), names


def _tables_of_format(version: int) -> set[str]:
    """Return the tables that a ledger of this format must have.

    This parses the migrations, because running them on an empty database would slow down every
    start.
    """
    tables: set[str] = set()
    for verb, name, new_name in _TABLE_CHANGE.findall("".join(migrations()[:version])):
        if verb == "CREATE":
            tables.add(name)
        elif verb == "DROP" or new_name:
            tables = tables - {name} | ({new_name} if new_name else set())
    return tables


class SqliteDatabase(Database):
    """A connection to a ledger in a SQLite file."""

    def __init__(self, path: str, read_only: bool = False) -> None:
        if sqlite3.sqlite_version_info < _OLDEST:
            raise LedgerError(
                f"this Python has SQLite {VERSION}, but Surefoot needs {_OLDEST[0]}.{_OLDEST[1]} "
                f"or later. {_OTHER_PYTHON}"
            )
        self.name = self.path = path
        self._queries = queries()
        self._columns_by_query: dict[str, Columns] = {}
        self._mark = f"{path}.damaged"
        self._write_lock = threading.Lock()
        with self._errors():
            version = self.inspect() if os.path.exists(path) and not read_only else 0
            self._connection = sqlite3.connect(
                path,
                timeout=_LOCK_WAIT_SECONDS,
                isolation_level=None,
                check_same_thread=not read_only,
            )
            try:
                if read_only:
                    self._connection.execute("PRAGMA query_only = ON")
                else:
                    self._prepare(version)
            except BaseException:
                self._connection.close()
                raise

    def inspect(self) -> int:
        """Check that the file is a usable ledger, and return its format version.

        The check uses a read-only connection, so a file that is refused stays unchanged.
        """
        address = f"file:{quote(os.fsencode(self.path))}?mode=ro"
        with (
            self._errors(),
            closing(sqlite3.connect(address, timeout=_LOCK_WAIT_SECONDS, uri=True)) as connection,
        ):
            execute = connection.execute
            version: int = execute("PRAGMA user_version").fetchone()[0]
            tables = {name for (name,) in execute("SELECT name FROM sqlite_master")}
            if tables and execute("PRAGMA application_id").fetchone()[0] != _APPLICATION_ID:
                raise LedgerError(f"{self.path} is not a Surefoot ledger. It was left untouched.")
            self._refuse_newer(version)
            if lacking := sorted(_tables_of_format(version) - tables):
                raise self.corrupt(f"it has no table {lacking[0]}")
            if self.has_met_damage() or os.path.getsize(self.path) <= _CHECKED_UP_TO_BYTES:
                if (verdict := execute("PRAGMA quick_check(1)").fetchone()[0]) != "ok":
                    raise self.corrupt(verdict.splitlines()[-1])
                with suppress(FileNotFoundError):
                    os.unlink(self._mark)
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

    def compile_queries(self) -> int:
        """Compile every query without running it, and return their number."""
        for name, statement in self._queries.items():
            try:
                nulls = dict.fromkeys(PARAMETER.findall(statement))
                self._connection.execute(f"EXPLAIN {statement}", nulls).fetchall()
            except sqlite3.Error as error:
                raise LedgerError(f"SQLite {VERSION} refuses the query {name}: {error}.") from None
        return len(self._queries)

    def close(self) -> None:
        self._connection.close()

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """Run the block in a transaction. If the block writes nothing, there is no disk sync."""
        with self._write_lock, self._errors():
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

    def _fetch(self, query: str, parameters: Parameters) -> tuple[Columns, list[Values]]:
        try:
            cursor = self._connection.execute(self._queries[query], parameters)
            rows = cursor.fetchall()
        except sqlite3.Error as error:
            raise self._translated(error) from error
        return self._columns(query, cursor) if rows else (), rows

    def _fetch_pages(
        self, query: str, parameters: Parameters
    ) -> Iterator[tuple[Columns, list[Values]]]:
        with self._errors():
            cursor = self._connection.execute(self._queries[query], parameters)
            while rows := cursor.fetchmany(_ROWS_PER_PAGE):
                yield self._columns(query, cursor), rows

    def _fetch_among(
        self, query: str, values: list[object], parameters: Parameters
    ) -> tuple[Columns, list[Values]]:
        rows: list[Values] = []
        with self._errors():
            for start in range(0, len(values), _VALUES_PER_QUERY):
                some = values[start : start + _VALUES_PER_QUERY]
                # Pad to a power of two, so that there are few distinct statements and they all stay
                # in the cache of compiled statements.
                length = 1 << (len(some) - 1).bit_length()
                statement, names = _among(query, length)
                bound = {**dict(zip_longest(names, some)), **parameters}
                cursor = self._connection.execute(statement, bound)
                rows += cursor.fetchall()
        return self._columns(query, cursor), rows

    def _columns(self, query: str, cursor: sqlite3.Cursor) -> Columns:
        if query not in self._columns_by_query:
            self._columns_by_query[query] = tuple(column[0] for column in cursor.description)
        return self._columns_by_query[query]

    def _write(self, query: str, rows: ParameterList) -> int:
        statement, values_of = _by_position(query, isinstance(rows[0], Mapping))
        with self._errors():
            return self._connection.executemany(statement, map(values_of, rows)).rowcount

    def insert(self, query: str, /, **parameters: object) -> int:
        with self._errors():
            id_ = self._connection.execute(self._queries[query], parameters).lastrowid
        assert id_ is not None
        return id_

    def tables(self) -> list[tuple[str, list[str]]]:
        """List the tables with their columns. A table comes after the tables that it refers to."""

        def names(query: str, *parameters: str) -> list[str]:
            return [name for (name,) in self._connection.execute(query, parameters)]

        listed = "SELECT name FROM sqlite_master WHERE type = 'table' ORDER BY rowid"
        with self._errors():
            refers_to = {
                table: set(names('SELECT "table" FROM pragma_foreign_key_list(?)', table))
                for table in names(listed)
                if not table.startswith("sqlite_")
            }
            ordered = TopologicalSorter({name: to - {name} for name, to in refers_to.items()})
            return [
                (table, names("SELECT name FROM pragma_table_info(?)", table))
                for table in ordered.static_order()
            ]

    def dump(self, table: str, columns: list[str]) -> Iterator[Values]:
        with self._errors():
            yield from self._connection.execute(f'SELECT {", ".join(columns)} FROM "{table}"')

    def load(self, table: str, columns: list[str], rows: Iterable[Values]) -> None:
        places = ", ".join("?" * len(columns))
        with self._errors():
            self._connection.execute(f'DELETE FROM "{table}"')
            self._connection.executemany(f'INSERT INTO "{table}" VALUES ({places})', rows)

    def become_one_file(self) -> None:
        with self._errors():
            self._connection.execute("PRAGMA journal_mode = DELETE")

    def _pragma(self, name: str) -> int:
        with self._errors():
            return int(self._connection.execute(f"PRAGMA {name}").fetchone()[0])

    def size(self) -> int:
        return self._pragma("page_count") * self._pragma("page_size")

    def shrink_a_little(self) -> bool:
        before = self._pragma("freelist_count")
        with self._errors():
            # Python runs only one step of this pragma in each call, so free one page at a time.
            for _ in range(min(before, _PAGES_PER_COMMIT)):
                self._connection.execute("PRAGMA incremental_vacuum(1)").fetchall()
        return 0 < self._pragma("freelist_count") < before

    def finish_shrinking(self) -> None:
        """Run a WAL checkpoint, which is the only time that SQLite truncates the file.

        If a reader blocks this checkpoint, a later checkpoint truncates the file.
        """
        with self._errors(), closing(sqlite3.connect(self.path, timeout=0)) as other:
            other.execute("PRAGMA wal_checkpoint(PASSIVE)")
            # TRUNCATE takes SQLite's write lock. A transaction that has already read does not wait
            # for SQLite's lock, but fails at once, so the two take turns under a lock of our own.
            with self._write_lock:
                other.execute("PRAGMA wal_checkpoint(TRUNCATE)")

    def has_met_damage(self) -> bool:
        return os.path.exists(self._mark)

    def damage(self) -> list[str]:
        with self._errors():
            found = [row[0] for row in self._connection.execute("PRAGMA integrity_check(20)")]
        if found != ["ok"]:
            self._mark_damaged(found[0])
        return [f"SQLite reports: {line}" for line in found if line != "ok"]

    def _mark_damaged(self, cause: str) -> None:
        with suppress(OSError), open(self._mark, "w") as file:
            file.write(f"{cause}\n")

    @contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.Error as error:
            raise self._translated(error) from error

    def _translated(self, error: sqlite3.Error) -> LedgerError:
        cause = str(error)
        code = getattr(error, "sqlite_errorcode", 0) & 0xFF
        if code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB):
            self._mark_damaged(cause)
            return self.corrupt(cause)
        if code in (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR, sqlite3.SQLITE_CANTOPEN):
            # SQLite reports a full disk under several different error codes.
            folder = os.path.dirname(self.path)
            if os.path.isdir(folder) and os.statvfs(folder).f_bavail < 64:
                cause = "the disk is full (no space left on device)"
        return LedgerError(f"the ledger {self.path} failed: {cause}.")
