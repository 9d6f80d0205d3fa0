"""Check the ledger, and the database that holds it."""

import os
from collections.abc import Iterator

from surefoot.errors import SurefootError
from surefoot.ledger import inspection
from surefoot.protocol.checks import Finding, failed, failed_with, ok
from surefoot.server.checks.subject import Subject
from surefoot.server.home_lock import reason_not_to_serve
from surefoot.spec.units import format_bytes


def check_sqlite(_subject: Subject) -> Iterator[Finding]:
    """Check SQLite even if the ledger is in PostgreSQL, because a backup is a SQLite file."""
    try:
        version, count = inspection.try_sqlite()
    except SurefootError as error:
        yield failed_with("sqlite", error, "install Surefoot with a Python that has a newer SQLite")
    else:
        yield ok("sqlite", f"SQLite {version} accepts the ledger's tables and its {count} queries")


def check_ledger(subject: Subject) -> Iterator[Finding]:
    home = subject.home
    if subject.config.db:
        yield _postgresql(subject.config.db)
    elif reason_not_to_serve(home):
        return  # Even reading a ledger that another host has open could damage it.
    elif not os.path.exists(home.ledger):
        yield ok("ledger", "none yet")
    else:
        yield _sqlite_file(home.ledger)


def _sqlite_file(path: str) -> Finding:
    try:
        size = inspection.inspect_sqlite(path)
    except SurefootError as error:
        return failed_with("ledger", error, "correct this, or set SUREFOOT_HOME to a new directory")
    return ok("ledger", f"{path}, {format_bytes(size)}")


def _postgresql(url: str) -> Finding:
    try:
        return ok("ledger", inspection.inspect_postgresql(url))
    except ImportError:
        return failed("ledger", "PostgreSQL needs the postgres extra", "pip install '.[postgres]'")
    except SurefootError as error:
        return failed_with("ledger", error, "check that PostgreSQL is up, and check the db setting")
