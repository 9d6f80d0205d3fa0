"""Send HTTP requests over the network, with urllib3. Every failure is an `OSError`.

Remote servers, URL inputs, IPFS and webhooks all use this client. It is in `storage` because that
is the lowest package that needs it. Import it late: urllib3 takes about 50 ms to import.

Nothing here retries, follows a redirect or looks for a proxy, because the callers' rules differ.
That is why urllib3's connections are used and not its pools, which also rewrite the escapes in a
URL and so can break its signature.
"""

import errno
import socket
import ssl
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from http.client import HTTPException, IncompleteRead, InvalidURL, RemoteDisconnected

from urllib3 import BaseHTTPResponse
from urllib3.connection import HTTPConnection, HTTPSConnection
from urllib3.exceptions import HTTPError, LocationParseError

from surefoot.storage.local.digests import BLOCK_BYTES


class NetworkExchange:
    """One request and its reply, on a connection that is used for nothing else."""

    def __init__(self, connection: HTTPConnection) -> None:
        self.status = 0
        self.reason = ""
        self.headers: dict[str, str] = {}
        """The reply's headers, by lower-case name."""
        self.was_sent_whole = False
        """False if the server replied and closed the connection before it had the whole body."""
        self._connection = connection
        self._socket: socket.socket | None = connection.sock
        self._reply: BaseHTTPResponse | None = None
        self._is_aborted = False

    @classmethod
    def to(
        cls, host: str, port: int, tls: ssl.SSLContext | None, timeout_seconds: float
    ) -> "NetworkExchange":
        """Prepare a request to a host. The timeout applies to each wait, and not to the total."""
        with _as_os_errors():
            if tls is None:
                return cls(HTTPConnection(host, port, timeout=timeout_seconds))
            return cls(HTTPSConnection(host, port, timeout=timeout_seconds, ssl_context=tls))

    @classmethod
    def over(cls, connected: socket.socket) -> "NetworkExchange":
        """Prepare a request on a socket that the caller has opened, and keep its timeout."""
        connection = HTTPConnection("", timeout=connected.gettimeout())
        connection.sock = connected
        return cls(connection)

    def tunnel_to(self, host: str, port: int, headers: Mapping[str, str]) -> None:
        """Treat this exchange's host as a proxy, and ask it for a tunnel to another host."""
        self._connection.set_tunnel(host, port, headers)

    def send(
        self, method: str, target: str, headers: Mapping[str, str], body: Iterable[bytes] | None
    ) -> None:
        """Send the request, and wait for the reply's status and headers.

        The body is sent in chunks unless `headers` has a Content-Length.
        """
        connection = self._connection
        with _as_os_errors():
            if self._socket is None:
                connection.connect()
                self._socket = connection.sock
            if self._is_aborted:
                raise ConnectionAbortedError(errno.ECONNABORTED, "the request was cancelled")
            # The server may refuse the request before all of it has been sent.
            with suppress(ConnectionError):
                connection.request(
                    method, target, body, headers, preload_content=False, decode_content=False
                )
                self.was_sent_whole = True
            self._reply = reply = connection.getresponse()
        self.status, self.reason = reply.status, reply.reason or ""
        self.headers = {name.lower(): value for name, value in reply.headers.items()}

    def blocks(self) -> Iterator[bytes]:
        """Read the reply's body. A body that is cut short raises `ConnectionError`."""
        assert self._reply
        with _as_os_errors():
            yield from self._reply.stream(BLOCK_BYTES, decode_content=False)

    def abort(self) -> None:
        """Make the exchange fail at once. Call this from another thread."""
        self._is_aborted = True
        if self._socket:
            # `SSLSocket.shutdown` would remove the TLS layer while the other thread is reading.
            with suppress(OSError):
                socket.socket.shutdown(self._socket, socket.SHUT_RDWR)

    def close(self) -> None:
        if self._reply:
            self._reply.close()
        self._connection.close()


@contextmanager
def _as_os_errors() -> Iterator[None]:
    try:
        yield
    except RemoteDisconnected:
        cause = "the connection was closed without a reply"
        raise ConnectionResetError(errno.ECONNRESET, cause) from None
    except (InvalidURL, LocationParseError):
        raise OSError(errno.EINVAL, "the host name is not valid") from None
    except (HTTPError, IncompleteRead) as error:
        # urllib3 wraps the errors of sockets and of TLS, and the originals say more.
        if isinstance(error.__cause__, OSError):
            raise error.__cause__ from None
        cause = "the connection was closed in the middle of the reply"
        raise ConnectionResetError(errno.ECONNRESET, cause) from None
    except HTTPException:
        raise ConnectionResetError(errno.EPROTO, "the reply was not HTTP") from None
