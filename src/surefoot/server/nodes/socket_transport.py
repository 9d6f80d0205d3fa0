"""The server's end of a link to an agent on another machine."""

import asyncio
from contextlib import suppress
from typing import Any

import msgspec
from starlette.websockets import WebSocket, WebSocketDisconnect

from surefoot.protocol import codec, link
from surefoot.protocol.capabilities import Capability
from surefoot.protocol.release_0_1 import downgraded


class SocketLink:
    """A link over a WebSocket. It downgrades messages for agents of release 0.1."""

    def __init__(self, socket: WebSocket) -> None:
        self._socket = socket
        self._is_release_0_1 = False
        self._outbox: asyncio.Queue[link.FromServer | None] = asyncio.Queue()

    def send(self, message: link.FromServer) -> None:
        self._outbox.put_nowait(message)

    def close(self) -> None:
        self._outbox.put_nowait(None)

    async def receive(self) -> link.FromAgent | None:
        kind: Any = link.FromAgent
        with suppress(WebSocketDisconnect, RuntimeError, KeyError, msgspec.DecodeError):
            message: link.FromAgent = codec.decode(await self._socket.receive_bytes() or b"", kind)
            if isinstance(message, link.Hello):
                self._is_release_0_1 = Capability.FILE_DATES not in message.traits.capabilities
            return message
        return None

    async def write(self) -> None:
        with suppress(WebSocketDisconnect, RuntimeError, OSError):
            while message := await self._outbox.get():
                sent = downgraded(message) if self._is_release_0_1 else message
                await self._socket.send_bytes(codec.encode(sent))
            await self._socket.close()
