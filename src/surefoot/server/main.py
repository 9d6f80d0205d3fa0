"""Open the ledger and the store, and run the server: as the leader, or first as a standby."""

import asyncio
import logging
import os
import socket
import sys
from collections.abc import Callable
from contextlib import closing
from functools import cache

from surefoot.errors import SurefootError, Unavailable
from surefoot.home import Home
from surefoot.ledger.connection import Ledger, open_sqlite
from surefoot.ledger.errors import Deposed
from surefoot.server.app import Server, disk_reserve
from surefoot.server.checks.subject import RunningServer, Subject
from surefoot.server.frontends import Frontends
from surefoot.server.home_lock import HomeLock
from surefoot.server.http import tls
from surefoot.spec.config import Config
from surefoot.storage.credentials import take_keys
from surefoot.storage.store import open_store

_log = logging.getLogger(__name__)
# Python's thread switch interval. While a thread is busy with a long read, the event loop waits
# this long for the GIL after each of its system calls.
_THREAD_TURN_SECONDS = 0.0005


def serve(
    home: Home,
    config: Config,
    home_lock: HomeLock,
    frontends: Frontends,
    exit_when_idle: bool,
    on_ready: Callable[[], None],
) -> None:
    store = open_store(home, config.store, os.environ)
    take_keys()
    sys.setswitchinterval(_THREAD_TURN_SECONDS)
    # Reject a bad TLS configuration now, and not later during a failover.
    tls.tls_context(config, None)
    on_ready = cache(on_ready)

    def lead(ledger: Ledger) -> bool:
        """Serve as the leader until the server stops. Return whether another server took over."""
        was_deposed = False
        with closing(ledger):
            server = Server(home, config, home_lock, ledger, store, frontends, exit_when_idle)
            try:
                asyncio.run(server.run(on_ready))
            except* Deposed:
                _log.error("another server has become the leader")
                was_deposed = True
            except* SurefootError as group:
                raise group.exceptions[0] from None
            finally:
                store.logs.finish_sending()
        return was_deposed

    if config.db is None:
        if (
            os.path.isfile(home.ledger)
            and not os.path.getsize(home.ledger)
            and store.other_ledgers("")
        ):
            raise Unavailable(
                f"the ledger {home.ledger} is damaged: it is empty, but the store shows that this "
                "home has been used before. It was left untouched. Next: move it aside, then "
                "restore a backup with surefoot restore"
            )
        # Even on a full disk the server must be able to start, because `gc` needs a server.
        disk_reserve(home).make_room()
        lead(open_sqlite(home.ledger))
        return
    try:
        from surefoot.ledger.leader_lease import Lease
    except ImportError:
        raise Unavailable(
            "PostgreSQL needs the postgres extra. Install it with: pip install '.[postgres]'"
        ) from None
    from surefoot.server.standby import wait_for_lead

    holder = f"{socket.gethostname()} (pid {os.getpid()})"
    standby = Subject(home, config, RunningServer(store, node=None))
    while True:
        with closing(Lease(config.db, holder, config.leader_lease_seconds)) as lease:
            ledger = asyncio.run(wait_for_lead(standby, lease, on_ready))
            if not ledger or not lead(ledger):
                return
