"""Run as a standby for a PostgreSQL ledger, until this server becomes the leader."""

import asyncio
import logging
import os
import signal
from collections.abc import Callable
from contextlib import suppress

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

import surefoot
from surefoot.home import Home
from surefoot.ledger.drivers.base import Database, LedgerError
from surefoot.ledger.leader_lease import Lease
from surefoot.protocol.views import ServerStatus
from surefoot.server.auth.tokens import OWNER
from surefoot.server.http import endpoint
from surefoot.server.http.listeners import unix_listener
from surefoot.server.routes.admin import server_endpoints

_log = logging.getLogger(__name__)
_POLL_SECONDS = 0.25


async def wait_for_lead(home: Home, lease: Lease, on_ready: Callable[[], None]) -> Database | None:
    """Wait to become the leader, and return its connection. Return None if stopped first.

    A standby answers only on its Unix socket, and does not listen on the network.
    """
    if database := lease.try_to_lead():
        return database
    stopped = asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        asyncio.get_running_loop().add_signal_handler(number, stopped.set)

    def status() -> ServerStatus:
        return ServerStatus(
            running=True,
            pid=os.getpid(),
            version=surefoot.__version__,
            home=home.path,
            standby=True,
        )

    async def refuse(_request: Request) -> Response:
        raise endpoint.RetryLater(f"this server is a standby, and {lease.leader} leads.")

    others = Route("/{anything:path}", refuse, methods=["GET", "POST", "PUT"])
    application = endpoint.application(server_endpoints(status, stopped.set), others)
    listener = unix_listener(home, endpoint.identified(application, lambda _: OWNER))
    answering = asyncio.create_task(listener.answer())
    on_ready()
    _log.info("waiting as a standby: %s leads", lease.leader)
    while not database and not stopped.is_set():
        with suppress(TimeoutError):
            await asyncio.wait_for(stopped.wait(), _POLL_SECONDS)
        with suppress(LedgerError):
            database = None if stopped.is_set() else await asyncio.to_thread(lease.try_to_lead)
    listener.should_exit = True
    await answering
    return database
