"""Copy a SQLite ledger into an empty PostgreSQL database, in one transaction."""

from contextlib import closing

from msgspec.structs import asdict

from surefoot.errors import BadInput
from surefoot.ledger.audit import ledger_problems
from surefoot.ledger.drivers.sqlite import SqliteDatabase
from surefoot.ledger.errors import LedgerError
from surefoot.ledger.leader_lease import Lease
from surefoot.ledger.reader import LedgerReader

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
        target = lease.connect_as_leader()
        if target is None:
            raise BadInput(f"the server {lease.leader} is using that database.")
        with closing(target), source.transaction(), target.transaction():
            original, copy = LedgerReader(source), LedgerReader(target)
            if copy.settings.counters().last_batch or copy.tokens.all():
                raise BadInput(f"{target.name} already holds a ledger. Nothing was changed.")
            if problems := source.damage():
                raise LedgerError(f"{path} is damaged: {problems[0]}. Nothing was changed.")
            for table, columns in source.tables():
                target.load(table, columns, source.dump(table, columns))
            totals = original.audit.totals()
            if (copied := copy.audit.totals()) != totals:
                raise LedgerError(
                    f"the totals of the copy are {asdict(copied)}, but the totals of the original "
                    f"are {asdict(totals)}. Nothing was changed."
                )
            before, after = len(ledger_problems(original)), len(ledger_problems(copy))
            if before != after:
                raise LedgerError(
                    f"an audit finds {after} problems in the copy, but {before} in the original. "
                    "Nothing was changed."
                )
            return asdict(totals)
