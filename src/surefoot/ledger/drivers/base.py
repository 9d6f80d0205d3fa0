"""What SQLite and PostgreSQL have in common: transactions, named queries and typed rows."""

import os
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from functools import cache
from operator import itemgetter
from typing import Literal, TypeVar

import msgspec

from surefoot.ledger.errors import Corrupt, LedgerError, StaleWrite


class Row(msgspec.Struct, array_like=True, gc=False):
    """The base of every type of row that a query returns.

    Each field is filled from the column with the same name, and other columns are left out. The
    values are checked against the fields' types as they are read.
    """


T = TypeVar("T")
R = TypeVar("R", bound=Row)
Columns = tuple[str, ...]
Values = tuple[object, ...]
"""A row as the database returns it, with one value for each column."""
Parameters = Mapping[str, object]
ParameterList = Sequence[Parameters] | Sequence[msgspec.Struct]
"""The parameters for many runs of one statement. Fields that it does not use are ignored."""
Dialect = Literal["sqlite", "postgresql"]
PARAMETER = re.compile(r"(?<![:\w']):([a-z_]+)")
_SURROGATE = re.compile("[\ud800-\udfff]")
_LEDGER_PACKAGE = os.path.dirname(os.path.dirname(__file__))


@cache
def _read_files(folder: str) -> dict[str, str]:
    texts = {}
    for name in sorted(os.listdir(os.path.join(_LEDGER_PACKAGE, folder))):
        if name.endswith(".sql"):
            with open(os.path.join(_LEDGER_PACKAGE, folder, name), encoding="utf-8") as file:
                texts[name] = file.read()
    return texts


def migrations(dialect: Dialect = "sqlite") -> list[str]:
    """List the scripts that build the schema. Format N is the result of the first N scripts.

    A script is used for both databases, unless there is a pair like `0003_x.sqlite.sql` and
    `0003_x.postgresql.sql`.
    """
    files = _read_files("migrations").items()
    return [text for name, text in files if name.split(".")[1] in ("sql", dialect)]


@cache
def queries(folder: str = "queries") -> dict[str, str]:
    named = re.compile(r"^-- name: (\w+)\n(.*?;)$(?=\s*(?:^-- |\Z))", re.MULTILINE | re.DOTALL)
    found = (each for text in _read_files(folder).values() for each in named.findall(text))
    return {name: re.sub(r"--.*", "", sql) for name, sql in found}


def queries_named(prefix: str) -> list[str]:
    return [name for name in queries() if name.startswith(prefix)]


def _only_reads(query: str) -> bool:
    return queries().get(query, "").lstrip().startswith("SELECT")


def _can_be_stored(value: object) -> bool:
    if isinstance(value, str):
        return value.isascii() or not _SURROGATE.search(value)
    return not isinstance(value, int) or -(1 << 63) <= value < 1 << 63


@cache
def _field_picker(kind: type[Row], columns: Columns) -> Callable[[Values], Values]:
    """Make a function that picks the values of `kind`'s fields from a row with these columns."""
    places = [columns.index(name) for name in kind.__struct_fields__]
    return itemgetter(*places) if len(places) > 1 else itemgetter(slice(places[0], places[0] + 1))


def _typed(kind: type[R], columns: Columns, rows: list[Values]) -> list[R]:
    if not rows:
        return []
    pick = _field_picker(kind, columns)
    # The conversion is not strict because SQLite returns booleans as 0 and 1.
    return [msgspec.convert(pick(row), kind, strict=False) for row in rows]


class Database(ABC):
    """A connection to the ledger, which runs the named queries in `queries/`."""

    name: str
    """The name to show in messages. It never contains a password."""
    epoch = 0
    """The epoch of this server's leadership. It stays 0 on SQLite, which has only one server."""

    @abstractmethod
    def close(self) -> None: ...

    @abstractmethod
    def snapshot(self) -> "Database":
        """Open a separate, read-only connection. Only one thread may use it at a time."""

    @abstractmethod
    def transaction(self) -> AbstractContextManager[None]:
        """Run the block in a transaction, which commits unless the block raises an exception."""

    @abstractmethod
    def _fetch(self, query: str, parameters: Parameters) -> tuple[Columns, list[Values]]:
        """Run a statement, and return the names of its columns and all its rows."""

    @abstractmethod
    def _fetch_pages(
        self, query: str, parameters: Parameters
    ) -> Iterator[tuple[Columns, list[Values]]]:
        """Like `_fetch`, but yield a limited number of rows at a time."""

    @abstractmethod
    def _fetch_among(
        self, query: str, values: list[object], parameters: Parameters
    ) -> tuple[Columns, list[Values]]:
        """Like `_fetch`, for a query that has `IN (:values)`. The values are distinct."""

    @abstractmethod
    def _write(self, query: str, rows: ParameterList) -> int: ...

    @abstractmethod
    def insert(self, query: str, /, **parameters: object) -> int:
        """Run a statement that inserts one row, and return the `id` that the row was given."""

    @abstractmethod
    def _control(self, statement: str) -> None:
        """Run a savepoint statement, unless the transaction has already failed."""

    @abstractmethod
    def dump(self, table: str, columns: list[str]) -> Iterator[Values]: ...

    @abstractmethod
    def load(self, table: str, columns: list[str], rows: Iterable[Values]) -> None:
        """Replace all rows of a table. Generated ids then continue from the highest loaded id."""

    @abstractmethod
    def size(self) -> int: ...

    def shrink_a_little(self) -> bool:
        """Release some unused space, and return whether more remains. Call it in a transaction."""
        return False

    @abstractmethod
    def finish_shrinking(self) -> None:
        """Finish returning unused space to the file system.

        Run this in a thread. It does not block commits.
        """

    def reconnect(self) -> None:  # noqa: B027
        """Open the connection again. After `Disconnected`, no query works until this succeeds."""

    def has_met_damage(self) -> bool:
        return False

    def damage(self) -> list[str]:
        return []

    def all(self, kind: type[R], query: str, /, **parameters: object) -> list[R]:
        return _typed(kind, *self._fetch(query, parameters))

    def stream(self, kind: type[R], query: str, /, **parameters: object) -> Iterator[R]:
        """Like `all`, for results that may be too large to hold in memory."""
        for columns, rows in self._fetch_pages(query, parameters):
            yield from _typed(kind, columns, rows)

    def among(
        self, kind: type[R], query: str, values: Iterable[object], /, **parameters: object
    ) -> list[R]:
        """Run a query that has `IN (:values)`, for any number of values."""
        distinct = [each for each in dict.fromkeys(values) if _can_be_stored(each)]
        return _typed(kind, *self._fetch_among(query, distinct, parameters)) if distinct else []

    def first(self, kind: type[R], query: str, /, **parameters: object) -> R | None:
        """Return the first row, or None if there is none."""
        rows = _typed(kind, *self._look_up(query, parameters))
        return rows[0] if rows else None

    def one(self, kind: type[R], query: str, /, **parameters: object) -> R:
        """Return a row that must exist."""
        if (row := self.first(kind, query, **parameters)) is None:
            raise LookupError(f"the query {query} found no row for {parameters}")
        return row

    def column(self, kind: type[T], query: str, /, **parameters: object) -> list[T]:
        """Return the first column of every row."""
        _, rows = self._fetch(query, parameters)
        return [msgspec.convert(row[0], kind, strict=False) for row in rows]

    def stream_column(self, kind: type[T], query: str, /, **parameters: object) -> Iterator[T]:
        for _, rows in self._fetch_pages(query, parameters):
            yield from (msgspec.convert(row[0], kind, strict=False) for row in rows)

    def first_value(self, kind: type[T], query: str, /, **parameters: object) -> T | None:
        """Return the first column of the first row. Return None for NULL, or if there is no row."""
        _, rows = self._look_up(query, parameters)
        value = rows[0][0] if rows else None
        return None if value is None else msgspec.convert(value, kind, strict=False)

    def one_value(self, kind: type[T], query: str, /, **parameters: object) -> T:
        """Return the first column of a row that must exist."""
        if (value := self.first_value(kind, query, **parameters)) is None:
            raise LookupError(f"the query {query} found no value for {parameters}")
        return value

    def exists(self, query: str, /, **parameters: object) -> bool:
        """Run a statement, and return whether it returned any row."""
        return bool(self._look_up(query, parameters)[1])

    def _look_up(self, query: str, parameters: Parameters) -> tuple[Columns, list[Values]]:
        """Like `_fetch`, but a read finds nothing for a value that no column could hold.

        Users can ask for such values: an example is a batch number of more than 64 bits.
        """
        if not all(map(_can_be_stored, parameters.values())) and _only_reads(query):
            return (), []
        return self._fetch(query, parameters)

    def run(self, query: str, /, **parameters: object) -> None:
        """Run a statement once."""
        self._fetch(query, parameters)

    def write(self, query: str, rows: ParameterList) -> None:
        """Run a statement for each of `rows`."""
        if rows:
            self._write(query, rows)

    def changed(self, query: str, /, **parameters: object) -> int:
        """Run a statement once, and return the number of rows that it changed."""
        return self._write(query, [parameters])

    def write_guarded(self, query: str, rows: ParameterList) -> None:
        """Run a statement for each of `rows`. Raise `StaleWrite` unless each changes one row."""
        if rows and (changed := self._write(query, rows)) != len(rows):
            raise StaleWrite(
                f"the query {query} changed {changed} rows in the ledger, but should have "
                f"changed {len(rows)}."
            )

    @contextmanager
    def trial(self) -> Iterator[None]:
        """Run the block inside the current transaction, then roll back what the block wrote."""
        self._control("SAVEPOINT trial")
        try:
            yield
        finally:
            self._control("ROLLBACK TO trial")
            self._control("RELEASE trial")

    def corrupt(self, cause: str) -> Corrupt:
        return Corrupt(
            f"the ledger {self.name} is damaged: {cause}. It was left untouched. Next: move it "
            "aside, then restore a backup with surefoot restore"
        )

    def _refuse_newer(self, version: int) -> None:
        if version > len(migrations()):
            raise LedgerError(
                f"the ledger {self.name} has format {version}, but this version of Surefoot reads "
                f"only formats up to {len(migrations())}. Upgrade Surefoot. The ledger was left "
                "untouched."
            )
