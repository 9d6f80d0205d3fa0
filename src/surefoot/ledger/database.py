"""What the rest of Surefoot knows of a database: transactions, and queries by name."""

import os
import re
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from functools import cache
from typing import Any

from surefoot.errors import Unavailable

Row = Any
"""A row, indexed by column name or number."""
_HERE = os.path.dirname(__file__)


class LedgerError(Unavailable):
    pass


class StaleWrite(LedgerError):
    """A guard in the SQL refused what the core decided."""


class Disconnected(LedgerError):
    """The database cannot be reached. If that was during a commit, it may have gone either way."""


class Deposed(Disconnected):
    """Another server leads now."""


@cache
def _read_files(folder: str) -> list[str]:
    texts = []
    for name in sorted(os.listdir(os.path.join(_HERE, folder))):
        if name.endswith(".sql"):
            with open(os.path.join(_HERE, folder, name), encoding="utf-8") as file:
                texts.append(file.read())
    return texts


def migrations() -> list[str]:
    return _read_files("migrations")


@cache
def queries(folder: str = "queries") -> dict[str, str]:
    named = re.compile(r"^-- name: (\w+)\n(.*?;)$(?=\s*(?:^-- name:|\Z))", re.MULTILINE | re.DOTALL)
    return {name: sql for text in _read_files(folder) for name, sql in named.findall(text)}


class Database(ABC):
    name: str
    """For messages. It holds no password."""
    epoch = 0
    """Of this server's leadership. SQLite has one server, and so no need of it."""

    @abstractmethod
    def close(self) -> None: ...

    @abstractmethod
    def snapshot(self) -> "Database":
        """Open another connection, which only reads, for the thread that opens it."""

    @abstractmethod
    def transaction(self) -> AbstractContextManager[None]:
        """Commit on leaving, unless by an exception."""

    @abstractmethod
    def rows(self, query: str, /, **parameters: object) -> Iterator[Row]:
        """Stream rows. Use this for results that may be large, and `all` otherwise."""

    @abstractmethod
    def all(self, query: str, /, **parameters: object) -> list[Row]: ...

    @abstractmethod
    def _write(self, query: str, rows: Sequence[Mapping[str, object]]) -> int: ...

    @abstractmethod
    def _control(self, statement: str) -> None:
        """Run a statement about savepoints, unless the transaction has already failed."""

    def reconnect(self) -> None:  # noqa: B027
        """After `Disconnected`, nothing works until this has."""

    def damage(self) -> list[str]:
        return []

    def one(self, query: str, /, **parameters: object) -> Row:
        """Return the first row, or None."""
        return next(iter(self.all(query, **parameters)), None)

    def write(self, query: str, rows: Sequence[Mapping[str, object]]) -> None:
        """Run a statement for each of `rows`."""
        if rows:
            self._write(query, rows)

    def write_guarded(self, query: str, rows: Sequence[Mapping[str, object]]) -> None:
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

    def _refuse_newer(self, version: int) -> None:
        if version > len(migrations()):
            raise LedgerError(
                f"the ledger {self.name} has format {version}, and this Surefoot knows up to "
                f"{len(migrations())}. Upgrade Surefoot. The ledger was left untouched."
            )
