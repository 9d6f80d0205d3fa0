"""Run an agent as a process of its own, until it is told to stop."""

import asyncio
import ctypes
import fcntl
import logging
import os
import signal
import time

from surefoot.disk.digests import Digests
from surefoot.errors import BadInput, SurefootError, Unavailable
from surefoot.node.files.supply import Origin, Supply
from surefoot.node.folder import NodeFolder
from surefoot.node.joining import Membership, ask_terms
from surefoot.node.lives import Lives
from surefoot.node.relay import Dial
from surefoot.node.setup import Setup
from surefoot.spec.paths import is_within
from surefoot.store.objects import Objects
from surefoot.transport.servers import Servers

_log = logging.getLogger(__name__)
_POLL_SECONDS = 0.05
# With its jobs ended and no server to tell, an agent exits. The next one in its directory tells.
_LAST_WORD_SECONDS = 15.0


def take_token() -> str:
    """Wipe it even from /proc/PID/environ, which jobs of the same user could read."""
    getenv = ctypes.CDLL(None).getenv
    getenv.restype = ctypes.c_void_p
    if place := getenv(b"SUREFOOT_TOKEN"):
        ctypes.memset(place, 0, len(ctypes.string_at(place)))
    return os.environ.pop("SUREFOOT_TOKEN", "")


def claim_directory(directory: str) -> None:
    try:
        os.makedirs(directory, 0o700, exist_ok=True)
        lock = os.open(os.path.join(directory, "agent.lock"), os.O_RDWR | os.O_CREAT, 0o600)
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        raise BadInput(f"another agent is using {directory}.") from None
    except OSError as error:
        raise BadInput(f"cannot use {directory}: {error.strerror}.") from None


async def run_agent(
    servers: Servers, directory: str, setup: Setup, cache_bytes: int | None
) -> None:
    told_to_stop = asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, told_to_stop.set)
    signal.signal(signal.SIGHUP, signal.SIG_IGN)
    stopping, asking = (
        asyncio.create_task(told_to_stop.wait()),
        asyncio.create_task(ask_terms(servers)),
    )
    await asyncio.wait((stopping, asking), return_when=asyncio.FIRST_COMPLETED)
    if not asking.done():
        await _interrupt_alone(setup)
        return
    terms = asking.result()
    if setup.pool and setup.pool != terms.pool:
        raise Unavailable(f"the token is for the pool {terms.pool}, and not for {setup.pool}.")
    setup.pool = terms.pool
    store = (
        terms.store
        if terms.store and any(is_within(terms.store, each) for each in setup.shared)
        else None
    )
    if store and not os.access(store, os.W_OK | os.X_OK):
        _log.warning(
            "cannot write to the store %s, so its files are copied through the server", store
        )
        store = None
    supply = Supply(
        Objects(store or directory, Digests(f"{directory}/digests")), not store, cache_bytes
    )

    def connect(folder: NodeFolder) -> tuple[Dial, Origin | None]:
        membership = Membership(servers, folder)
        return membership.dial, None if store else membership.transfers

    lives = Lives(setup, supply, connect)
    living = asyncio.create_task(lives.run())
    await asyncio.wait((stopping, living), return_when=asyncio.FIRST_COMPLETED)
    if not living.done():
        _log.info("stopping: running jobs are interrupted, and the rest handed back")
        await _leave(lives, living)
    if living.done() and (error := living.exception()):
        await _interrupt_alone(setup)  # No server will ever hear of them.
        while isinstance(error, ExceptionGroup) and isinstance(error.exceptions[0], SurefootError):
            error = error.exceptions[0]
        raise error


async def _leave(lives: Lives, living: asyncio.Task[None]) -> None:
    lives.replacing = False
    last_busy = time.monotonic()
    while not living.done() and time.monotonic() - last_busy < _LAST_WORD_SECONDS:
        for relay in lives.relays:
            relay.leave()
        await asyncio.wait([living], timeout=_POLL_SECONDS)
        if any([relay.folder.interrupt_keeper() or relay.is_linked for relay in lives.relays]):  # noqa: C419
            last_busy = time.monotonic()


async def _interrupt_alone(setup: Setup) -> None:
    for folder in NodeFolder.existing(setup.root):
        while folder.interrupt_keeper():
            await asyncio.sleep(_POLL_SECONDS)
