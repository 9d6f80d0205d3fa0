"""What the rest of Surefoot knows of a database: transactions, and queries by name."""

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
"""To be written. They may have more fields than the statement names."""
Dialect = Literal["sqlite", "postgresql"]
PARAMETER = re.compile(r"(?<![:\w']):([a-z_]+)")
_SURROGATE = re.compile("[\ud800-\udfff]")
_LEDGER_PACKAGE = os.path.dirname(os.path.dirname(__file__))


class LedgerError(Unavailable):
    pass


class StaleWrite(LedgerError):
    """A guard in the SQL refused what the core decided."""


class Corrupt(LedgerError):
    """The database is damaged, and nothing more is written to it."""


class Disconnected(LedgerError):
    """The database cannot be reached. If that was during a commit, it may have gone either way."""


class Deposed(Disconnected):
    """Another server leads now."""


@cache
def _read_files(folder: str) -> dict[str, str]:
    texts = {}
    for name in sorted(os.listdir(os.path.join(_LEDGER_PACKAGE, folder))):
        if name.endswith(".sql"):
            with open(os.path.join(_LEDGER_PACKAGE, folder, name), encoding="utf-8") as file:
                texts[name] = file.read()
    return texts


def migrations(dialect: Dialect = "sqlite") -> list[str]:
    """List the scripts that build the schema. Format N is the result of the first N.

    A script serves both databases, unless there is a pair like `0003_x.sqlite.sql` and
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
    name: str
    """For messages. It holds no password."""
    epoch = 0
    """Of this server's leadership. SQLite has one server, and so no need of it."""

    @abstractmethod
    def close(self) -> None: ...

    @abstractmethod
    def snapshot(self) -> "Database":
        """Open another connection, which only reads, for one thread at a time."""

    @abstractmethod
    def transaction(self) -> AbstractContextManager[None]:
        """Commit on leaving, unless by an exception."""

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
        """Run a statement about savepoints, unless the transaction has already failed."""

    @abstractmethod
    def dump(self, table: str, columns: list[str]) -> Iterator[Any]: ...

    @abstractmethod
    def load(self, table: str, columns: list[str], rows: Iterable[Any]) -> None:
        """Replace a table's rows. Ids that it gives out go on from the highest."""

    @abstractmethod
    def size(self) -> int: ...

    def shrink_a_little(self) -> bool:
        """Within a transaction, give back some free space. Say whether there is more."""
        return False

    @abstractmethod
    def finish_shrinking(self) -> None:
        """For a thread. It holds up no commit."""

    def reconnect(self) -> None:  # noqa: B027
        """After `Disconnected`, nothing works until this has."""

    def has_met_damage(self) -> bool:
        return False

    def damage(self) -> list[str]:
        return []

    def one(self, query: str, /, **parameters: object) -> Row:
        """Return the first row, or None. A key that no column could hold finds nothing."""
        if not all(map(_can_be_stored, parameters.values())) and _only_reads(query):
            return None
        return next(iter(self.all(query, **parameters)), None)

    def write(self, query: str, rows: Rows) -> None:
        """Run a statement for each of `rows`."""
        if rows:
            self._write(query, rows)

    def changed(self, query: str, /, **parameters: object) -> int:
        """Run a statement once, and say how many rows it changed."""
        return self._write(query, [parameters])

    def write_guarded(self, query: str, rows: Rows) -> None:
        """Run a statement that must change exactly one row each time."""
        if rows and (changed := self._write(query, rows)) != len(rows):
            raise StaleWrite(f"the ledger refused {len(rows) - changed} writes of {query}.")

    @contextmanager
    def trial(self) -> Iterator[None]:
        """Within a transaction: undo what is written here."""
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
