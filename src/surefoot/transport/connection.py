"""Send requests to a server, and retry them if the server is not running or dies.

Before a retry, the connector finds or starts a server. Retrying is safe, because a request that
changes anything carries an idempotency key.
"""

import os
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import closing, suppress
from typing import NamedTuple, Protocol, TypeVar

import msgspec

from surefoot.errors import (
    BadInput,
    Forbidden,
    NotFound,
    NotStored,
    SurefootError,
    TooLarge,
    Unauthenticated,
    Unavailable,
)
from surefoot.protocol import codec
from surefoot.protocol.views import END_MARK_HEADER, VERSION_HEADER, Refusal
from surefoot.version import VERSION

T = TypeVar("T")
_ERRORS = {
    400: BadInput,
    401: Unauthenticated,
    403: Forbidden,
    404: NotFound,
    409: NotStored,
    413: TooLarge,
}
_SAFE_IN_URLS = frozenset(b"abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-._/")
_PAUSE_SECONDS = 0.25
_SILENT_SECONDS = 2.0
_SERVER_IS_OLDER = (
    "\nThe server runs Surefoot 0.1, which is older than this command. That may be the cause, so "
    "upgrade the server. If it is your own server, run: surefoot server stop (running jobs "
    "continue)."
)


class Interrupted(Unavailable):
    """No server could be reached, or a reply was cut short. Trying later may work."""


class ProxyFailure(Interrupted):
    """A proxy keeps requests from the server, because it is down or is set up wrongly.

    The server itself has refused nothing, so a node that has work must keep that work and wait.
    """

    def __init__(self, message: str, is_temporary: bool) -> None:
        super().__init__(message)
        self.is_temporary = is_temporary


class TooLargeForProxy(SurefootError):
    """A proxy refused a request for its size. The request is valid, but retrying cannot help."""

    exit_status = Unavailable.exit_status


class Body(NamedTuple):
    """A request's body, with its size and an optional idempotency key."""

    size: int
    blocks: Iterable[bytes]
    key: str | None = None


class Exchange(Protocol):
    """One HTTP request and its reply, on the Unix socket or over the network."""

    status: int
    headers: dict[str, str]
    """The reply's headers, by lower-case name."""

    def send(
        self, method: str, target: str, headers: Mapping[str, str], body: Iterable[bytes] | None
    ) -> None: ...

    def blocks(self) -> Iterator[bytes]: ...

    def close(self) -> None: ...


class Connector(Protocol):
    """Connects to a server for each request, and decides whether to retry after a failure."""

    authorization: str | None

    @property
    def host_header(self) -> str | None:
        """The Host header for this thread's last `dial`, or None on the Unix socket."""

    def dial(self, timeout_seconds: float | None, wait_seconds: float | None) -> Exchange: ...

    def on_failure(self, cause: OSError | str, tries: int, seconds: float) -> None:
        """Prepare for another try, or raise to give up.

        If `cause` is a `str`, it is the reason that a server gave for asking the caller to retry
        later.
        """

    def on_success(self) -> None: ...


class Connection:
    """A client for the server's HTTP API that retries requests and decodes their replies."""

    def __init__(self, connector: Connector, headers: Mapping[str, str] = {}) -> None:
        self.connector = connector
        self._headers = headers

    def get(self, path: str, kind: type[T], timeout_seconds: float | None, /, **query: object) -> T:
        return codec.decode(
            self._request_with_retries("GET", path, query, None, timeout_seconds, _read_all), kind
        )

    def post(
        self,
        path: str,
        kind: type[T],
        body: Sequence[bytes] = (),
        timeout_seconds: float | None = None,
        idempotency_key: str | None = None,
        /,
        **query: object,
    ) -> T:
        sized = Body(sum(map(len, body)), body, idempotency_key or os.urandom(16).hex())
        return codec.decode(
            self._request_with_retries("POST", path, query, sized, timeout_seconds, _read_all), kind
        )

    def put_once(self, path: str, body: Body, timeout_seconds: float, **query: object) -> None:
        """Send a PUT without retrying.

        A streamed body cannot be sent twice, so the caller decides how to continue after a failure.
        """
        try:
            outcome = self._exchange("PUT", path, query, body, timeout_seconds, _read_all)
        except OSError as error:
            raise Interrupted(f"an upload was interrupted: {error.strerror or error}") from None
        if isinstance(outcome, Refusal):
            raise Interrupted(outcome.error)

    def lines(self, path: str, kind: type[T], /, **query: object) -> Iterator[T]:
        """Stream a reply that has one JSON message on each line."""
        rest = b""
        for block in self.blocks(path, query):
            *lines, rest = (rest + block).split(b"\n")
            yield from (codec.decode(line, kind) for line in lines)

    def blocks(
        self, path: str, query: Mapping[str, object], timeout_seconds: float | None = None
    ) -> Iterator[bytes]:
        with closing(
            self._request_with_retries("GET", path, query, None, timeout_seconds, lambda each: each)
        ) as exchange:
            try:
                yield from _body_of(exchange)
            except OSError:
                raise Interrupted(
                    "the connection to the server was lost in the middle of a reply."
                ) from None

    def _request_with_retries(
        self,
        method: str,
        path: str,
        query: Mapping[str, object],
        body: Body | None,
        timeout_seconds: float | None,
        read: Callable[[Exchange], T],
    ) -> T:
        tries, failing_since, logged = 0, 0.0, ""
        while True:
            cause: OSError | str
            try:
                outcome = self._exchange(method, path, query, body, timeout_seconds, read)
                if not isinstance(outcome, Refusal):
                    self.connector.on_success()
                    return outcome
                cause = outcome.error
            except OSError as error:
                cause = error
            tries, failing_since = tries + 1, failing_since or time.monotonic()
            if (
                isinstance(cause, str)
                and not logged
                and time.monotonic() - failing_since > _SILENT_SECONDS
            ):
                _log_wait(logged := cause)
            self.connector.on_failure(cause, tries, time.monotonic() - failing_since)
            # On a retry, ask for an immediate reply, which shows that the new server works.
            if query.get("wait"):
                query = {**query, "wait": 0}

    def _exchange(
        self,
        method: str,
        path: str,
        query: Mapping[str, object],
        body: Body | None,
        timeout_seconds: float | None,
        read: Callable[[Exchange], T],
    ) -> T | Refusal:
        """Make one request. A refusal is returned if it asks for a retry, and otherwise raised."""
        wait_seconds = query.get("wait")
        exchange = self.connector.dial(
            timeout_seconds, wait_seconds if isinstance(wait_seconds, int | float) else None
        )
        try:
            blocks = body.blocks if body else None
            exchange.send(method, _target(path, query), self._headers_for(body), blocks)
            if exchange.status == 200 and not _is_web_page(exchange):
                return read(exchange)
            refusal = self._refusal_in(exchange)
        except BaseException:
            exchange.close()
            raise
        if "retry-after" in exchange.headers:
            return refusal
        raise _ERRORS.get(exchange.status, Unavailable)(refusal.error)

    def _refusal_in(self, exchange: Exchange) -> Refusal:
        """Decode the server's refusal. If something else answered, raise an error that says so."""
        status, text = exchange.status, _read_all(exchange)
        # Some gateways write their own errors as JSON, but the server never sends these statuses.
        if status not in (502, 504):
            with suppress(msgspec.DecodeError):
                refusal = codec.decode(text, Refusal)
                if status in (400, 404) and VERSION_HEADER.lower() not in exchange.headers:
                    refusal.error += _SERVER_IS_OLDER
                return refusal
        if self.connector.host_header is None:
            return Refusal(
                f"the reply, with HTTP status {status}, did not come from a Surefoot server."
            )
        from surefoot.transport.reverse_proxies import foreign_reply  # Local commands need none.

        error = foreign_reply(status, exchange.headers)
        raise TooLargeForProxy(f"{error.strerror}.") if status == 413 else error

    def _headers_for(self, body: Body | None) -> dict[str, str]:
        headers = {
            "Host": self.connector.host_header or "surefoot",
            "Connection": "close",
            "User-Agent": f"surefoot/{VERSION}",
            **self._headers,
        }
        if token := self.connector.authorization:
            headers["Authorization"] = f"Bearer {token}"
        if body:
            headers["Content-Length"] = str(body.size)
        if body and body.key:
            headers["Idempotency-Key"] = body.key
        return headers


def _target(path: str, query: Mapping[str, object]) -> str:
    given = (f"{name}={_escaped(str(value))}" for name, value in query.items() if value is not None)
    return f"{_escaped(path)}?{'&'.join(given)}".removesuffix("?")


def _escaped(text: str) -> str:
    """Escape text for a URL, without the cost of importing `urllib.parse`."""
    data = text.encode("utf-8", "surrogateescape")
    return "".join(chr(byte) if byte in _SAFE_IN_URLS else f"%{byte:02X}" for byte in data)


def _log_wait(cause: str) -> None:
    import logging  # It is slow to import. If no handler is set, the warning goes to stderr.

    logging.getLogger("surefoot").warning("surefoot: waiting, because %s", cause)


def _is_web_page(exchange: Exchange) -> bool:
    return exchange.headers.get("content-type", "").startswith("text/html")


def _read_all(exchange: Exchange) -> bytes:
    with closing(exchange):
        return b"".join(_body_of(exchange))


def _body_of(exchange: Exchange) -> Iterator[bytes]:
    """Read a reply's body. If the server announced an end mark, check the mark and remove it."""
    mark = exchange.headers.get(END_MARK_HEADER.lower(), "").encode()
    if not mark:
        yield from exchange.blocks()
        return
    held = b""
    for block in exchange.blocks():
        held += block
        if len(held) > len(mark):
            yield held[: -len(mark)]
            held = held[-len(mark) :]
    if held != mark:
        raise ConnectionResetError("the connection was closed in the middle of the reply")


def pause(tries: int) -> None:
    time.sleep(min(_PAUSE_SECONDS, 0.01 * tries))
