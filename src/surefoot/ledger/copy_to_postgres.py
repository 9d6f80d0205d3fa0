"""Copy a SQLite ledger into an empty PostgreSQL database, in one transaction."""

from contextlib import closing

from surefoot.errors import BadInput
from surefoot.ledger.audit import ledger_problems
from surefoot.ledger.drivers.base import LedgerError
from surefoot.ledger.drivers.sqlite import SqliteDatabase
from surefoot.ledger.leader_lease import Lease

_LEASE_SECONDS = 10.0


def check_reachable(url: str) -> None:
    Lease(url, "a move", _LEASE_SECONDS).close()


def copy_ledger(path: str, url: str) -> dict[str, int]:
    """Copy the ledger at `path` to `url`, and return the totals that `audit` would report.

    The SQLite file is only read.
    """
    with (
        closing(SqliteDatabase(path)) as source,
        closing(Lease(url, "a move", _LEASE_SECONDS)) as lease,
    ):
        target = lease.try_to_lead()
        if target is None:
            raise BadInput(f"the server {lease.leader} is using that database.")
        with closing(target), source.transaction(), target.transaction():
            if target.one("last_id")["last_batch"] or target.all("tokens"):
                raise BadInput(f"{target.name} already holds a ledger. Nothing was changed.")
            if problems := source.damage():
                raise LedgerError(f"{path} is damaged: {problems[0]}. Nothing was changed.")
            for table, columns in source.tables():
                target.load(table, columns, source.dump(table, columns))
            totals = dict(source.one("totals"))
            is_same = totals == dict(target.one("totals"))
            if not is_same or len(ledger_problems(target)) != len(ledger_problems(source)):
                raise LedgerError(
                    "the copy does not audit as the original does. Nothing was changed."
                )
            return totals
