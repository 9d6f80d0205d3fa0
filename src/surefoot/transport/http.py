"""A minimal HTTP/1.1 client, with only what Surefoot's own server needs.

It exists because importing `http.client` takes longer than all the rest of `surefoot status`.
"""

import socket
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from itertools import chain
from typing import NamedTuple

import surefoot

_SAFE = frozenset(b"abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-._/")


def target(path: str, query: Mapping[str, object]) -> str:
    given = (f"{name}={_escaped(str(value))}" for name, value in query.items() if value is not None)
    return f"{_escaped(path)}?{'&'.join(given)}".removesuffix("?")


def _escaped(text: str) -> str:
    data = text.encode("utf-8", "surrogateescape")
    return "".join(chr(byte) if byte in _SAFE else f"%{byte:02X}" for byte in data)


class Body(NamedTuple):
    """A request's body, with its size and an optional idempotency key."""

    size: int
    blocks: Iterable[bytes]
    key: str | None = None


class Exchange:
    """One request and its reply. A reply that is cut short raises ConnectionError."""

    def __init__(self, connection: socket.socket) -> None:
        self.status = 0
        self.headers: dict[str, str] = {}
        self._connection = connection
        self._reply = connection.makefile("rb")

    def close(self) -> None:
        self._reply.close()
        self._connection.close()

    def ask(
        self,
        method: str,
        path: str,
        token: str | None,
        body: Body | None,
        headers: Mapping[str, str],
    ) -> None:
        lines = [f"{method} {path} HTTP/1.1", "Host: surefoot", "Connection: close"]
        lines.append(f"User-Agent: surefoot/{surefoot.__version__}")
        lines += (f"{name}: {value}" for name, value in headers.items())
        lines += [f"Authorization: Bearer {token}"] if token else []
        lines += [f"Content-Length: {body.size}"] if body else []
        lines += [f"Idempotency-Key: {body.key}"] if body and body.key else []
        # The server may refuse the request before all of it has been sent.
        with suppress(ConnectionError):
            for data in chain(
                ["\r\n".join([*lines, "", ""]).encode()], body.blocks if body else ()
            ):
                self._connection.sendall(data)
        version, _, rest = self._line().partition(" ")
        if not version.startswith("HTTP/") or not rest[:3].isdecimal():
            raise ConnectionResetError
        self.status = int(rest[:3])
        while line := self._line():
            name, _, value = line.partition(":")
            self.headers[name.lower()] = value.strip()

    def blocks(self) -> Iterator[bytes]:
        if "content-length" in self.headers:
            yield self._exactly(int(self.headers["content-length"]))
            return
        if "transfer-encoding" not in self.headers:
            return
        while size := int(self._line(), 16):
            yield self._exactly(size + 2)[:-2]

    def _line(self) -> str:
        line = self._reply.readline(1 << 16)
        if not line.endswith(b"\n"):
            raise ConnectionResetError
        return line.decode("latin-1").strip()

    def _exactly(self, size: int) -> bytes:
        data = self._reply.read(size)
        if len(data) < size:
            raise ConnectionResetError
        return data
