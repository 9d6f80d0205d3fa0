"""Prepare to serve a home: take the lock, and daemonize."""

import os
import sys
from collections.abc import Callable
from contextlib import nullcontext, suppress
from typing import TYPE_CHECKING, BinaryIO

from surefoot.client.api import Client
from surefoot.errors import SurefootError, Unavailable
from surefoot.home import MAX_LOG_BYTES, Home

if TYPE_CHECKING:
    from surefoot.server.home_lock import HomeLock

_TAKEOVER_TRIES = 5


def take_over(home: Home, may_be_copy: bool = False) -> "HomeLock":
    """Take the home's lock, first stopping any server that a command started automatically."""
    from surefoot.client.autostart import wait_until_stopped
    from surefoot.server.home_lock import HomeLock

    client = Client(home, may_start=False)
    for _ in range(_TAKEOVER_TRIES):
        if lock := HomeLock.take(home, may_be_copy):
            return lock
        if (status := client.server()).running and not status.exits_when_idle:
            break
        wait_until_stopped(home, client.stop_server().pid)
    raise Unavailable(f"a server is already running in {home.path}. Next: surefoot server stop")


def release_after_crash(home: Home) -> None:
    """Let other hosts use a home that a server on this host did not release, as it was killed."""
    from surefoot.server.home_lock import HomeLock, reason_not_to_serve

    if os.path.exists(home.host) and not reason_not_to_serve(home):
        with HomeLock.take(home) or nullcontext():
            pass


def _open_server_log(home: Home) -> BinaryIO:
    try:
        if os.path.exists(home.server_log) and os.path.getsize(home.server_log) > MAX_LOG_BYTES:
            os.replace(home.server_log, home.server_log + ".old")
        return open(home.server_log, "ab")
    except OSError as error:
        raise Unavailable(f"cannot write to {home.server_log}: {error.strerror}.") from None


def go_to_background(home: Home, report: Callable[[], None]) -> Callable[[], None]:
    """Fork into the background, and return a function for the child to call when it is ready.

    The parent then calls `report` and exits. If the child ends first, the parent exits with an
    error.
    """
    log = _open_server_log(home)
    ready_reader, ready_writer = os.pipe()
    if child := os.fork():
        os.close(ready_writer)
        if os.read(ready_reader, 1):
            with suppress(OSError, SurefootError):  # The server is up even if the report fails.
                report()
                sys.stdout.flush()
            os._exit(0)
        os._exit(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) % 256 or 1)
    os.close(ready_reader)
    os.setsid()
    os.chdir("/")

    def on_ready() -> None:
        with open(os.devnull) as nothing, log:
            for source, descriptor in ((nothing, 0), (log, 1), (log, 2)):
                os.dup2(source.fileno(), descriptor)
        with suppress(BrokenPipeError):
            os.write(ready_writer, b"!")
        os.close(ready_writer)

    return on_ready
