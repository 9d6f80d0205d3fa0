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

from surefoot.ledger.connection import Ledger
from surefoot.ledger.errors import LedgerError
from surefoot.ledger.leader_lease import Lease
from surefoot.protocol.views import ServerStatus
from surefoot.server.caller import OWNER
from surefoot.server.checks.subject import Subject
from surefoot.server.http import endpoint
from surefoot.server.http.listeners import unix_listener
from surefoot.server.routes.admin import server_endpoints
from surefoot.server.routes.doctor import doctor_endpoint
from surefoot.version import VERSION

_log = logging.getLogger(__name__)
_POLL_SECONDS = 0.25


async def wait_for_lead(
    subject: Subject, lease: Lease, on_ready: Callable[[], None]
) -> Ledger | None:
    """Wait to become the leader, and return the open ledger. Return None if stopped first.

    A standby answers only on its Unix socket, and does not listen on the network.
    """
    if ledger := lease.try_to_lead():
        return ledger
    home, stopped = subject.home, asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        asyncio.get_running_loop().add_signal_handler(number, stopped.set)

    def status() -> ServerStatus:
        return ServerStatus(
            running=True,
            pid=os.getpid(),
            version=VERSION,
            home=home.path,
            standby=True,
        )

    async def refuse(_request: Request) -> Response:
        raise endpoint.RetryLater(f"this server is a standby, and the leader is {lease.leader}.")

    others = Route("/{anything:path}", refuse, methods=["GET", "POST", "PUT"])
    endpoints = [*server_endpoints(status, stopped.set), doctor_endpoint(lambda: subject)]
    application = endpoint.application(endpoints, others)
    listener = unix_listener(home, endpoint.identified(application, lambda _: OWNER))
    answering = asyncio.create_task(listener.answer())
    on_ready()
    _log.info("waiting as a standby: the leader is %s", lease.leader)
    while not ledger and not stopped.is_set():
        with suppress(TimeoutError):
            await asyncio.wait_for(stopped.wait(), _POLL_SECONDS)
        with suppress(LedgerError):
            ledger = None if stopped.is_set() else await asyncio.to_thread(lease.try_to_lead)
    listener.should_exit = True
    await answering
    return ledger
