"""Requests that outlive a server: if it is not there, or dies, start one and ask again.

Asking twice is safe, because a request that changes anything carries an idempotency key.
"""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from typing import TypeVar

from surefoot.client.http import Exchange, target
from surefoot.errors import BadInput, NotFound, TooLarge, Unavailable
from surefoot.home import Home, connect_unix
from surefoot.wire import codec
from surefoot.wire.views import Refusal

T = TypeVar("T")
_TRIES = 24  # A death costs up to three: the broken reply, a refusal, and the new start.
_ERRORS = {400: BadInput, 404: NotFound, 413: TooLarge}


class NotRunning(Unavailable):
    pass


class Connection:
    def __init__(self, home: Home, may_start: bool) -> None:
        if os.environ.get("SUREFOOT_SERVER"):
            raise Unavailable("SUREFOOT_SERVER is set, but only a server on this computer works.")
        self.home = home
        self._may_start = may_start

    def get(self, path: str, kind: type[T], patience: float | None, /, **query: object) -> T:
        return codec.decode(self._whole("GET", path, query, None, (), patience), kind)

    def post(self, path: str, kind: type[T], body: Sequence[bytes] = (), **query: object) -> T:
        return codec.decode(
            self._whole("POST", path, query, os.urandom(16).hex(), body, None), kind
        )

    def lines(self, path: str, kind: type[T], /, **query: object) -> Iterator[T]:
        """Stream a reply of one message to a line."""
        rest = b""
        for block in self.blocks(path, query):
            *lines, rest = (rest + block).split(b"\n")
            yield from (codec.decode(line, kind) for line in lines)

    def blocks(self, path: str, query: Mapping[str, object]) -> Iterator[bytes]:
        for _ in range(_TRIES):
            if exchange := self._ask("GET", target(path, query), None, (), None):
                break
        else:
            raise self._gave_up()
        with closing(exchange):
            try:
                yield from exchange.blocks()
            except ConnectionError:
                raise Unavailable("the server stopped in the middle of its reply.") from None

    def _whole(
        self,
        method: str,
        path: str,
        query: Mapping[str, object],
        key: str | None,
        body: Sequence[bytes],
        patience: float | None,
    ) -> bytes:
        for _ in range(_TRIES):
            if exchange := self._ask(method, target(path, query), key, body, patience):
                with closing(exchange):
                    try:
                        return b"".join(exchange.blocks())
                    except (ConnectionError, TimeoutError):
                        pass
            if query.get("wait"):  # An answer at once shows that the new server is sound.
                query = {**query, "wait": 0}
        raise self._gave_up()

    def _ask(
        self, method: str, path: str, key: str | None, body: Sequence[bytes], patience: float | None
    ) -> Exchange | None:
        """Return the start of a good reply, or None if it is worth asking again."""
        try:
            connection = connect_unix(self.home.socket)
        except (FileNotFoundError, NotADirectoryError, ConnectionRefusedError):
            self._start_server()
            return None
        except OSError as error:
            raise Unavailable(f"cannot reach {self.home.socket}: {error.strerror}.") from None
        connection.settimeout(patience)
        exchange = Exchange(connection)
        try:
            exchange.ask(method, path, key, body)
            if exchange.status == 200:
                return exchange
            refusal = codec.decode(b"".join(exchange.blocks()), Refusal)
        except ConnectionError:
            refusal = None
        except TimeoutError:
            raise Unavailable(
                f"the server has not answered for {patience:.0f}s. It may be frozen or overloaded; "
                f"its log is {self.home.server_log}"
            ) from None
        exchange.close()
        if refusal is None or "retry-after" in exchange.headers:
            return None
        raise _ERRORS.get(exchange.status, Unavailable)(refusal.error)

    def _start_server(self) -> None:
        if not self._may_start:
            raise NotRunning("no server is running.")
        from surefoot.client.launching import start_server  # Most commands find one running.

        start_server(self.home)

    def _gave_up(self) -> Unavailable:
        return Unavailable(f"the server keeps stopping. Its log is {self.home.server_log}")
