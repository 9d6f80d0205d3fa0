"""The `server move` command, which moves a whole ledger to PostgreSQL."""

import importlib
import os
from types import ModuleType

import click

from surefoot.cli.server_setup import take_over
from surefoot.client.api import Client
from surefoot.client.server_choice import use_own_server
from surefoot.errors import BadInput, Unavailable
from surefoot.server.remembered_flags import remember, remembered_config, remembered_flags
from surefoot.spec.config import parse_db
from surefoot.spec.text import counted


@click.command()
@click.option(
    "--db",
    required=True,
    metavar="URL",
    help="The URL of an empty PostgreSQL database to move the ledger to.",
)
def move(db: str) -> None:
    """Move this home's SQLite ledger to PostgreSQL.

    This stops the server, but running jobs continue.
    """
    from surefoot.client.autostart import wait_until_stopped

    moving = postgresql_moving()
    use_own_server()
    os.umask(0o077)
    client, url = Client(may_start=False), parse_db(db)
    home = client.home
    if remembered_config(home).db or not os.path.exists(home.ledger):
        cause = "already uses PostgreSQL" if remembered_config(home).db else "has no ledger yet"
        raise BadInput(f"the home {home.path} {cause}, so there is no SQLite ledger to move.")
    # Check first, so that a mistyped URL does not stop the running server.
    moving.check_reachable(url)
    wait_until_stopped(home, client.stop_server().pid)
    with take_over(home):
        totals = moving.copy_ledger(home.ledger, url)
        remember(home, remembered_flags(home) | {"db": url})
        os.rename(home.ledger, kept := home.ledger + ".moved")
    jobs, attempts = counted(totals["jobs"], "job"), counted(totals["attempts"], "attempt")
    print(f"Moved {jobs} and {attempts}. This home now uses PostgreSQL; the old ledger is {kept}")


def postgresql_moving() -> ModuleType:
    try:
        return importlib.import_module("surefoot.ledger.copy_to_postgres")
    except ImportError:
        raise Unavailable(
            "PostgreSQL needs the postgres extra. Install it with: pip install '.[postgres]'"
        ) from None
