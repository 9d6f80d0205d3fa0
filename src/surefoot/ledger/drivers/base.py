"""The database interface that the rest of Surefoot uses: transactions and named queries."""

import os
import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from functools import cache
from typing import Any, Literal

import msgspec

from surefoot.errors import Unavailable

Row = Any
"""A row, indexed by column name or number."""
Rows = Sequence[Mapping[str, object]] | Sequence[msgspec.Struct]
"""Rows to write. A row may have more fields than the statement uses."""
Dialect = Literal["sqlite", "postgresql"]
PARAMETER = re.compile(r"(?<![:\w']):([a-z_]+)")
_SURROGATE = re.compile("[\ud800-\udfff]")
_LEDGER_PACKAGE = os.path.dirname(os.path.dirname(__file__))


class LedgerError(Unavailable):
    """The ledger could not be opened, read or written."""


class StaleWrite(LedgerError):
    """A guard condition in the SQL rejected a change that the core had decided on."""


class Corrupt(LedgerError):
    """The database is damaged. Nothing more is written to it."""


class Disconnected(LedgerError):
    """The database cannot be reached.

    If the connection broke during a commit, the commit may or may not have succeeded.
    """


class Deposed(Disconnected):
    """Another server has become the leader."""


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
    def rows(self, query: str, /, **parameters: object) -> Iterator[Row]:
        """Stream rows. Use this for results that may be large, and `all` otherwise."""

    @abstractmethod
    def all(self, query: str, /, **parameters: object) -> list[Row]: ...

    @abstractmethod
    def all_among(self, query: str, values: Iterable[object], /, **parameters: object) -> list[Row]:
        """Run a query that has `IN (:values)`, for any number of values."""

    @abstractmethod
    def _write(self, query: str, rows: Rows) -> int: ...

    @abstractmethod
    def _control(self, statement: str) -> None:
        """Run a savepoint statement, unless the transaction has already failed."""

    @abstractmethod
    def dump(self, table: str, columns: list[str]) -> Iterator[Any]: ...

    @abstractmethod
    def load(self, table: str, columns: list[str], rows: Iterable[Any]) -> None:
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

    def one(self, query: str, /, **parameters: object) -> Row:
        """Return the first row, or None.

        A read whose parameter could not be stored in any column, such as an integer of more than 64
        bits, also returns None.
        """
        if not all(map(_can_be_stored, parameters.values())) and _only_reads(query):
            return None
        return next(iter(self.all(query, **parameters)), None)

    def write(self, query: str, rows: Rows) -> None:
        """Run a statement for each of `rows`."""
        if rows:
            self._write(query, rows)

    def changed(self, query: str, /, **parameters: object) -> int:
        """Run a statement once, and return the number of rows that it changed."""
        return self._write(query, [parameters])

    def write_guarded(self, query: str, rows: Rows) -> None:
        """Run a statement for each of `rows`. Raise `StaleWrite` unless each changes one row."""
        if rows and (changed := self._write(query, rows)) != len(rows):
            raise StaleWrite(f"the ledger refused {len(rows) - changed} writes of {query}.")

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
            "aside, and surefoot restore a backup"
        )

    def _refuse_newer(self, version: int) -> None:
        if version > len(migrations()):
            raise LedgerError(
                f"the ledger {self.name} has format {version}, and this Surefoot knows up to "
                f"{len(migrations())}. Upgrade Surefoot. The ledger was left untouched."
            )
