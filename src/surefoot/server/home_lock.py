"""Make sure that only one server uses a home.

A file names the host that uses the home (`home_host.py`), and a lock picks one process on that
host. The lock is trusted only within a host, because a network file system may not share locks
between hosts.
"""

import os
import time
from contextlib import suppress

from surefoot.errors import Unavailable
from surefoot.home import Home, connect_unix
from surefoot.server import home_host
from surefoot.storage.local import locks
from surefoot.storage.local.home_identity import original_of, record_location, refusal_of_copy

_WAIT_SECONDS = 30.0


def place_of(home: Home) -> bytes:
    """Return a name that distinguishes this home from every other home, on any host."""
    return os.fsencode(f"{home_host.this_host()}:{os.path.realpath(home.path)}")


def reason_not_to_serve(home: Home) -> str | None:
    return home_host.use_elsewhere(home) or refusal_of_copy(home)


class HomeLock:
    """The exclusive lock that a process holds on a home while it uses the ledger.

    Use it in a `with` statement, whose end lets other hosts use the home.
    """

    def __init__(self, home: Home, lock: int) -> None:
        self._home = home
        self._files = {home.server_lock: os.fstat(lock), home.host: os.stat(home.host)}

    @classmethod
    def take(cls, home: Home, may_be_copy: bool = False) -> "HomeLock | None":
        """Take the lock, or return None if another server is already answering requests.

        This waits for a server that is starting or stopping. `may_be_copy` is for the command that
        separates a copied home from its original.
        """
        refusal = home_host.use_elsewhere if may_be_copy else reason_not_to_serve
        deadline, lock = time.monotonic() + _WAIT_SECONDS, None
        try:
            while time.monotonic() < deadline:
                if problem := refusal(home):
                    raise Unavailable(problem)
                if lock is None:
                    lock = os.open(home.server_lock, os.O_RDWR | os.O_CREAT, 0o600)
                if locks.lock(lock, home.server_lock) and home_host.take(home):
                    # If the disk is full, a later start records the location.
                    with suppress(OSError):
                        if original_of(home) is None:
                            record_location(home)
                    return cls(home, lock)
                with suppress(OSError), connect_unix(home.socket):
                    return None
                time.sleep(0.01)
        except OSError as error:
            raise Unavailable(f"cannot write to the home {home.path}: {error.strerror}.") from None
        raise Unavailable(
            f"a server holds the lock {home.server_lock}, but is not listening on the socket "
            f"{home.socket}."
        )

    def still_holds(self) -> bool:
        """Return False once the home has been deleted, replaced, or taken from this host."""
        try:
            return all(os.path.samestat(own, os.stat(path)) for path, own in self._files.items())
        except OSError as error:
            return not isinstance(error, FileNotFoundError)

    def __enter__(self) -> "HomeLock":
        return self

    def __exit__(self, *_: object) -> None:
        if self.still_holds():
            with suppress(OSError):  # The home then stays with this host, which is always safe.
                home_host.release(self._home)
