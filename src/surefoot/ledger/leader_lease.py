"""Elect the leader among servers, with a lease that is one row in PostgreSQL.

The lease expires by PostgreSQL's clock, not by a server's clock.
"""

import threading
from contextlib import suppress

from surefoot.ledger.drivers.base import LedgerError
from surefoot.ledger.drivers.postgresql import PostgresDatabase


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

    def try_to_lead(self) -> PostgresDatabase | None:
        """Try to become the leader.

        Return the leader's connection, or None if the lease is held.
        """
        database, lease = self._database, {"seconds": float(self._seconds)}
        database.reconnect()
        if not database.epoch:
            row = database.one("leader", **lease)
            self.leader = row["holder"]
            if not row["is_free"]:
                return None
            # A frozen leader may be inside a transaction, whose lock would block the new epoch.
            database.all("end_leaders_connections", epoch=row["epoch"])
            if not (
                taken := database.one("take_lead", epoch=row["epoch"], holder=self._holder, **lease)
            ):
                return None
            database.epoch = taken["epoch"]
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
                if not database.one(
                    "renew_lead", epoch=database.epoch, seconds=float(self._seconds)
                ):
                    return

    def close(self) -> None:
        self._given_up.set()
        if self._database.epoch:
            self._renewing.join()
            with suppress(LedgerError):
                self._database.all("give_up_lead", epoch=self._database.epoch)
        self._database.close()
