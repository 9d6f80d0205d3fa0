"""A minimal HTTP/1.1 client, with only what the server on this user's Unix socket needs.

It exists because importing an HTTP library takes longer than all the rest of `surefoot status`.
Requests over the network use `storage/http_client.py`.
"""

import socket
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress


class UnixExchange:
    """One request and its reply. A reply that is cut short raises ConnectionError."""

    def __init__(self, connection: socket.socket) -> None:
        self.status = 0
        self.headers: dict[str, str] = {}
        self._connection = connection
        self._reply = connection.makefile("rb")

    def close(self) -> None:
        self._reply.close()
        self._connection.close()

    def send(
        self, method: str, target: str, headers: Mapping[str, str], body: Iterable[bytes] | None
    ) -> None:
        lines = [f"{method} {target} HTTP/1.1"]
        lines += (f"{name}: {value}" for name, value in headers.items())
        # The server may refuse the request before all of it has been sent.
        with suppress(ConnectionError):
            self._connection.sendall("\r\n".join([*lines, "", ""]).encode())
            for block in body or ():
                self._connection.sendall(block)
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
