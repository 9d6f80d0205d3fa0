"""Make sure that only one server uses a home.

A file names the host that serves the home, and a lock picks one process on that host. The lock is
trusted only within a host, because a network file system may not share locks between hosts.
"""

import fcntl
import os
import socket
import time
from contextlib import suppress

from surefoot.errors import Unavailable
from surefoot.home import Home, connect_unix
from surefoot.storage.local.home_identity import original_of, record_location, refusal_of_copy

_WAIT_SECONDS = 30.0


def this_host() -> str:
    machine = ""
    with suppress(OSError), open("/etc/machine-id") as file:
        machine = file.read().strip()[:8]
    return f"{socket.gethostname()} {machine}".strip()


def recorded_host(home: Home) -> str | None:
    with suppress(FileNotFoundError), open(home.host, errors="replace") as file:
        return file.read().strip()
    return None


def place_of(home: Home) -> bytes:
    """Return a name that distinguishes this home from every other home, on any host."""
    return os.fsencode(f"{this_host()}:{os.path.realpath(home.path)}")


def reason_not_to_serve(home: Home) -> str | None:
    return _wrong_host(home) or refusal_of_copy(home)


def _wrong_host(home: Home) -> str | None:
    recorded = recorded_host(home)
    if recorded in (None, this_host()):
        return None
    return (
        f"the home {home.path} belongs to the host {recorded or '(unnamed)'}, but this host is "
        f"{this_host()}. Run Surefoot on that host, or set SUREFOOT_HOME to another directory. If "
        f"that host no longer exists or was renamed, delete {home.host}"
    )


def _record_host(home: Home) -> None:
    draft = f"{home.host}.{os.urandom(8).hex()}"
    try:
        with open(draft, "x") as file:
            file.write(this_host() + "\n")
            file.flush()
            os.fsync(file.fileno())
        with suppress(FileExistsError):
            os.link(draft, home.host)  # Creating a hard link is atomic, even on NFS.
    finally:
        with suppress(FileNotFoundError):
            os.unlink(draft)


class HomeLock:
    """The exclusive lock that a process holds on a home while it uses the ledger."""

    def __init__(self, home: Home, lock: int) -> None:
        self._home = home
        self._lock = lock

    @classmethod
    def take(cls, home: Home, may_be_copy: bool = False) -> "HomeLock | None":
        """Take the lock, or return None if another server is already answering requests.

        This waits for a server that is starting or stopping. `may_be_copy` is for the command that
        separates a copied home from its original.
        """
        try:
            if recorded_host(home) is None:
                _record_host(home)
            if problem := _wrong_host(home) if may_be_copy else reason_not_to_serve(home):
                raise Unavailable(problem)
            lock = os.open(home.server_lock, os.O_RDWR | os.O_CREAT, 0o600)
        except OSError as error:
            raise Unavailable(f"cannot write to the home {home.path}: {error.strerror}.") from None
        deadline = time.monotonic() + _WAIT_SECONDS
        while time.monotonic() < deadline:
            with suppress(BlockingIOError):
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                with suppress(OSError):  # If the disk is full, a later start records the location.
                    if original_of(home) is None:
                        record_location(home)
                return cls(home, lock)
            with suppress(OSError), connect_unix(home.socket):
                return None
            time.sleep(0.01)
        raise Unavailable(
            f"a server holds the lock {home.server_lock}, but is not listening on the socket "
            f"{home.socket}."
        )

    def still_holds(self) -> bool:
        try:
            return os.path.samestat(os.fstat(self._lock), os.stat(self._home.server_lock))
        except OSError as error:
            return not isinstance(error, FileNotFoundError)
