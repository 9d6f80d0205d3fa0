"""A link within one process, for the agent that runs inside the server."""

import asyncio
from typing import Any


class LocalLink:
    """One end of an in-process link, made of two queues."""

    def __init__(self, inbox: asyncio.Queue[Any], outbox: asyncio.Queue[Any]) -> None:
        self._inbox = inbox
        self._outbox = outbox

    @classmethod
    def pair(cls) -> "tuple[LocalLink, LocalLink]":
        one: asyncio.Queue[Any] = asyncio.Queue()
        other: asyncio.Queue[Any] = asyncio.Queue()
        return cls(one, other), cls(other, one)

    def send(self, message: Any) -> None:
        self._outbox.put_nowait(message)

    async def receive(self) -> Any:
        return await self._inbox.get()

    def close(self) -> None:
        self._inbox.put_nowait(None)
        self._outbox.put_nowait(None)
