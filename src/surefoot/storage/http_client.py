"""Send HTTP requests over the network, with urllib3. Every failure is an `OSError`.

Remote servers, URL inputs, IPFS and webhooks all use this client. It is in `storage` because that
is the lowest package that needs it. Import it late: urllib3 takes about 50 ms to import.

Nothing here retries or follows a redirect, because the callers' rules differ. That is why
urllib3's connections are used and not its pools, which also rewrite the escapes in a URL and so
can break its signature.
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

from surefoot.spec.hosts import authority
from surefoot.storage.local.digests import BLOCK_BYTES
from surefoot.storage.proxies import Proxy, proxy_for
from surefoot.storage.tls_errors import describe_tls_error


class NetworkExchange:
    """One request and its reply, on a connection that is used for nothing else."""

    def __init__(self, connection: HTTPConnection) -> None:
        self.status = 0
        self.reason = ""
        self.headers: dict[str, str] = {}
        """The reply's headers, by lower-case name."""
        self.was_sent_whole = False
        """False if the server replied and closed the connection before it had the whole body."""
        self.proxy: Proxy | None = None
        """The forward proxy that the request goes through."""
        self._tls: ssl.SSLContext | None = None
        self._timeout_seconds = 0.0
        self._connection = connection
        self._socket: socket.socket | None = connection.sock
        self._reply: BaseHTTPResponse | None = None
        self._is_aborted = False

    @classmethod
    def to(
        cls,
        host: str,
        port: int,
        tls: ssl.SSLContext | None,
        timeout_seconds: float,
        may_use_proxy: bool = True,
        connect_seconds: float | None = None,
    ) -> "NetworkExchange":
        """Prepare a request to a host, through the proxy that the environment names for that host.

        The timeout applies to each wait, and not to the total. `connect_seconds` sets another
        timeout for connecting. A failure at the proxy is a `ProxyError`.
        """
        connect_seconds = connect_seconds or timeout_seconds
        with _as_os_errors():
            if tls is None:
                exchange = cls(HTTPConnection(host, port, timeout=connect_seconds))
            else:
                secure = HTTPSConnection(host, port, timeout=connect_seconds, ssl_context=tls)
                exchange = cls(secure)
        exchange._tls, exchange._timeout_seconds = tls, timeout_seconds
        if may_use_proxy:
            exchange.proxy = proxy_for(host, port, is_tls=tls is not None)
        return exchange

    @classmethod
    def over(cls, connected: socket.socket) -> "NetworkExchange":
        """Prepare a request on a socket that the caller has opened, and keep its timeout."""
        connection = HTTPConnection("", timeout=connected.gettimeout())
        connection.sock = connected
        return cls(connection)

    @property
    def is_forwarded(self) -> bool:
        """Whether a proxy gets the whole URL and forwards the request, as it does without TLS."""
        return self.proxy is not None and self._tls is None

    def send(
        self, method: str, target: str, headers: Mapping[str, str], body: Iterable[bytes] | None
    ) -> None:
        """Send the request, and wait for the reply's status and headers.

        The body is sent in chunks unless `headers` has a Content-Length.
        """
        connection = self._connection
        forwarder = self.proxy if self.is_forwarded else None
        if forwarder:
            target = f"http://{authority(connection.host, connection.port, 80)}{target}"
            headers = {**headers, **forwarder.login_headers}
        with _as_os_errors():
            if self._socket is None:
                self._connect()
                connection.timeout = self._timeout_seconds
                self._socket = connection.sock
            if self._is_aborted:
                raise ConnectionAbortedError(errno.ECONNABORTED, "the request was cancelled")
            # The server may refuse the request before all of it has been sent.
            with suppress(ConnectionError, ssl.SSLEOFError):
                connection.request(
                    method, target, body, headers, preload_content=False, decode_content=False
                )
                self.was_sent_whole = True
            self._reply = reply = connection.getresponse()
        self.status, self.reason = reply.status, reply.reason or ""
        self.headers = {name.lower(): value for name, value in reply.headers.items()}
        if forwarder and forwarder.sent_refusal(self.status, connection.host, connection.port):
            raise forwarder.login_refusal()

    def _connect(self) -> None:
        connection, proxy = self._connection, self.proxy
        if proxy is None:
            connection.connect()
        elif self._tls:
            tunnel = proxy.tunnel(connection.host, connection.port, self._timeout_seconds)
            connection.sock = self._tls.wrap_socket(tunnel, server_hostname=connection.host)
        else:
            opened = proxy.connect(connection.host, self._timeout_seconds)
            if proxy.is_tls:
                tls = ssl.create_default_context()
                opened = tls.wrap_socket(opened, server_hostname=proxy.host)
            connection.sock = opened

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
    except ssl.SSLError as error:
        error.strerror = describe_tls_error(error)  # OpenSSL's own text gives no remedy.
        raise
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
