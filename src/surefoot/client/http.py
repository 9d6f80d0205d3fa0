"""Just enough HTTP/1.1 for our own server.

Importing `http.client` takes longer than all the rest of a `surefoot status`.
"""

import socket
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress

_SAFE = frozenset(b"abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-._/")


def target(path: str, query: Mapping[str, object]) -> str:
    given = (f"{name}={_escaped(str(value))}" for name, value in query.items() if value is not None)
    return f"{_escaped(path)}?{'&'.join(given)}".removesuffix("?")


def _escaped(text: str) -> str:
    data = text.encode("utf-8", "surrogateescape")
    return "".join(chr(byte) if byte in _SAFE else f"%{byte:02X}" for byte in data)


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

    def ask(self, method: str, path: str, key: str | None, body: Sequence[bytes]) -> None:
        lines = [f"{method} {path} HTTP/1.1", "Host: surefoot", "Connection: close"]
        if key:
            lines += (f"Idempotency-Key: {key}", f"Content-Length: {sum(map(len, body))}")
        with suppress(ConnectionError):  # A refusal may come before all of it is sent.
            for data in ("\r\n".join([*lines, "", ""]).encode(), *body):
                self._connection.sendall(data)
        self.status = int(self._line().split()[1])
        while line := self._line():
            name, _, value = line.partition(":")
            self.headers[name.lower()] = value.strip()

    def blocks(self) -> Iterator[bytes]:
        if "content-length" in self.headers:
            yield self._exactly(int(self.headers["content-length"]))
            return
        while size := int(self._line(), 16):
            yield self._exactly(size + 2)[:-2]

    def _line(self) -> str:
        line = self._reply.readline()
        if not line.endswith(b"\n"):
            raise ConnectionResetError
        return line.decode("latin-1").strip()

    def _exactly(self, size: int) -> bytes:
        data = self._reply.read(size)
        if len(data) < size:
            raise ConnectionResetError
        return data
