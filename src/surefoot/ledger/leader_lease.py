"""Elect the leader among servers, with a lease that is one row in PostgreSQL.

The lease expires by PostgreSQL's clock, not by a server's clock.
"""

import threading
from contextlib import suppress

from surefoot.ledger.connection import Ledger
from surefoot.ledger.drivers.base import Row
from surefoot.ledger.drivers.postgresql import PostgresDatabase
from surefoot.ledger.errors import LedgerError

# This ends the name of a leader that uses a pooler, which tells standbys to wait for its lease.
_POOLED = ", through a connection pooler"


class _LeaderRow(Row):
    epoch: int
    holder: str | None
    is_free: bool


class Lease:
    """One server's handle on the leader lease, to acquire, renew and release it."""

    def __init__(self, url: str, holder: str, seconds: float) -> None:
        self.leader: str | None = None
        """The server that held the lease when this server last tried to acquire it."""
        self._url = url
        self._holder = holder
        self._seconds = seconds
        self._database = PostgresDatabase(url)
        self._database.migrate(is_leader=False)
        self._given_up = threading.Event()
        self._renewing = threading.Thread(target=self._renew, daemon=True)

    def try_to_lead(self) -> Ledger | None:
        """Try to become the leader. Return the open ledger, or None if the lease is held."""
        database = self.connect_as_leader()
        return Ledger(database) if database else None

    def connect_as_leader(self) -> PostgresDatabase | None:
        """Like `try_to_lead`, but return the bare connection. This is for use in this package."""
        database, lease = self._database, {"seconds": float(self._seconds)}
        database.reconnect()
        if not database.epoch:
            row = database.one(_LeaderRow, "leader", pooled=_POOLED, **lease)
            self.leader = row.holder
            if not row.is_free:
                return None
            # A frozen leader may be inside a transaction, whose lock would block the new epoch.
            database.run("end_leaders_connections", epoch=row.epoch)
            is_pooled = database.is_pooled
            holder = self._holder + _POOLED if is_pooled else self._holder
            epoch = database.first_value(
                int, "take_lead", epoch=row.epoch, holder=holder, is_pooled=is_pooled, **lease
            )
            if epoch is None:
                return None
            database.epoch = epoch
            self._renewing.start()
        leading = PostgresDatabase(self._url, database.epoch)
        leading.migrate(is_leader=True)
        return leading

    def _renew(self) -> None:
        """Renew the lease until it is released or lost.

        This runs in its own thread, so that a long transaction cannot make the lease expire.
        """
        database = self._database
        while not self._given_up.wait(self._seconds / 5):
            with suppress(LedgerError):
                database.reconnect()
                if not database.exists(
                    "renew_lead", epoch=database.epoch, seconds=float(self._seconds)
                ):
                    return

    def close(self) -> None:
        self._given_up.set()
        if self._database.epoch:
            self._renewing.join()
            with suppress(LedgerError):
                self._database.run("give_up_lead", epoch=self._database.epoch)
        self._database.close()
