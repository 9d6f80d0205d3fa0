"""An open ledger. Code outside this package reaches the database only through it."""

from collections.abc import Iterator
from contextlib import closing, contextmanager

from surefoot.ledger.drivers.base import Database
from surefoot.ledger.drivers.sqlite import SqliteDatabase
from surefoot.ledger.reader import LedgerReader
from surefoot.ledger.writer import LedgerWriter


class Ledger:
    """One connection to the ledger. It can always be read, and is written only in a transaction."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self.reader = LedgerReader(database)
        self._writer = LedgerWriter(database, self.reader.specs)

    def close(self) -> None:
        self._database.close()

    @contextmanager
    def transaction(self) -> Iterator[LedgerWriter]:
        """Run the block in a transaction, which commits unless the block raises an exception."""
        try:
            with self._database.transaction():
                yield self._writer
        except BaseException:
            self.reader.specs.clear()  # The caches may hold rows that have been rolled back.
            raise

    def reconnect(self) -> None:
        """Open the connection again. After `Disconnected`, no query works until this succeeds."""
        self._database.reconnect()

    def open_snapshot(self) -> "Snapshot":
        """Open a separate, read-only connection. This may block, so call it in a thread."""
        return Snapshot(self._database.snapshot())

    def finish_shrinking(self) -> None:
        """Finish returning unused space to the file system.

        Run this in a thread. On SQLite, commits wait while the write-ahead log is truncated.
        """
        self._database.finish_shrinking()


class Snapshot:
    """A connection for one long read. Only one thread may use it at a time."""

    def __init__(self, database: Database) -> None:
        self._database = database

    @contextmanager
    def frozen(self) -> Iterator[LedgerReader]:
        """Give a reader that sees the ledger as it is now, and close the connection afterwards."""
        with closing(self._database), self._database.transaction():
            reader = LedgerReader(self._database)
            reader.settings.counters()  # The database takes its snapshot at the first read.
            yield reader


def open_sqlite(path: str) -> Ledger:
    """Open the SQLite ledger at `path`, creating or upgrading it if necessary."""
    return Ledger(SqliteDatabase(path))
