"""Connect to a remote server, or else to this user's own server, as `server_choice` decides.

The user's own server is started if it is not running.
"""

from surefoot.client.server_choice import named_server, uses_login
from surefoot.errors import Unavailable
from surefoot.home import Home, connect_unix
from surefoot.storage.local.home_identity import refusal_of_copy
from surefoot.transport.connection import Connector, Interrupted, pause
from surefoot.transport.unix_http import UnixExchange

# A command that has never had an answer gives up quickly. A command that has had an answer waits
# long enough to survive a failover.
_FIRST_SECONDS, _LATER_SECONDS = 3.0, 300.0
_MAX_SERVER_STARTS = 12


class NotRunning(Unavailable):
    """No local server is running, and this client is not allowed to start one."""


def connector_for(home: Home, may_start: bool) -> Connector:
    if (addresses := named_server()) or uses_login(home):
        from surefoot.client.stored_login import servers_for  # TLS is slow to import.
        from surefoot.transport.remote import RemoteConnector

        return RemoteConnector(servers_for(home, addresses), _FIRST_SECONDS, _LATER_SECONDS)
    return LocalConnector(home, may_start)


class LocalConnector:
    """Connects to this user's server over its Unix socket, and starts the server if needed."""

    authorization: str | None = None
    host_header: str | None = None

    def __init__(self, home: Home, may_start: bool) -> None:
        self._home = home
        self._may_start = may_start
        self._seconds = _FIRST_SECONDS
        self._timeout_seconds: float | None = None
        self._starts = 0

    def dial(self, timeout_seconds: float | None, wait_seconds: float | None) -> UnixExchange:
        try:
            connection = connect_unix(self._home.socket)
        except (FileNotFoundError, NotADirectoryError, ConnectionRefusedError):
            self._start_server()
            raise ConnectionRefusedError from None
        except OSError as error:
            raise Unavailable(
                f"cannot connect to the server at {self._home.socket}: {error.strerror}."
            ) from None
        # If the home was copied with hard links, its socket leads to the original home's server.
        if refusal := refusal_of_copy(self._home):
            connection.close()
            raise Unavailable(refusal)
        connection.settimeout(timeout_seconds)
        self._timeout_seconds = timeout_seconds
        return UnixExchange(connection)

    def _start_server(self) -> None:
        if not self._may_start:
            raise NotRunning("no server is running.")
        if (starts := self._starts + 1) > _MAX_SERVER_STARTS:
            raise Unavailable(
                f"the server was started {_MAX_SERVER_STARTS} times, and stopped each time. Its "
                f"log is {self._home.server_log}"
            )
        # Imported only here, because most commands find a server already running.
        from surefoot.client.autostart import start_server

        self._starts = starts
        start_server(self._home)

    def on_success(self) -> None:
        self._seconds, self._starts = _LATER_SECONDS, 0

    def on_failure(self, cause: OSError | str, tries: int, seconds: float) -> None:
        if isinstance(cause, TimeoutError):
            raise Unavailable(
                f"the server has not answered for {self._timeout_seconds:.0f}s. It may be frozen "
                f"or overloaded; its log is {self._home.server_log}"
            )
        if not isinstance(cause, ConnectionRefusedError):
            if seconds > self._seconds and (
                tries > 3 * _MAX_SERVER_STARTS or isinstance(cause, str)
            ):
                raise Interrupted(
                    str(cause) or f"the server does not answer. See {self._home.server_log}"
                )
            pause(tries)
