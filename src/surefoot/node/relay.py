"""The agent's I/O: carry commands to a keeper, and its spool to the server, until the node ends."""

import asyncio
import socket
from collections.abc import Awaitable, Callable
from contextlib import suppress

from surefoot.node.agent import Agent
from surefoot.node.capacity import Capacity
from surefoot.node.folder import NodeFolder
from surefoot.node.keeper import protocol
from surefoot.wire import link

AgentLink = link.Link[link.FromAgent, link.FromServer]
Dial = Callable[[], Awaitable[AgentLink]]
_REDIAL_SECONDS = 1.0


async def relay(folder: NodeFolder, pool: str, capacity: Capacity, dial: Dial) -> None:
    """Serve one node for the rest of its life, over as many links as that takes."""
    hello = link.Hello(folder.id, folder.name, pool, capacity.resources)
    strays = 0
    while True:
        keeper = folder.connect()
        if keeper is None:
            strays += await folder.end_strays()  # Before the server can retry their jobs.
        server = await dial()
        try:
            server.send(hello)
            answer = await server.receive()
            if isinstance(answer, link.Welcome):
                session = _Session(folder, Agent(folder.id, answer), server)
                if keeper is None:
                    answer = await session.wind_up(strays)
                elif await session.serve(keeper, capacity):
                    continue
            if isinstance(answer, link.Farewell):
                await folder.end_strays()
                folder.remove()
                return
        finally:
            server.close()
            if keeper:
                keeper.close()
        await asyncio.sleep(_REDIAL_SECONDS)


class _Session:
    """One link."""

    def __init__(self, folder: NodeFolder, agent: Agent, server: AgentLink) -> None:
        self._folder = folder
        self._agent = agent
        self._server = server
        self._spooled = 0

    async def serve(self, keeper: socket.socket, capacity: Capacity) -> bool:
        """Relay until either side goes. Return True if that was the keeper."""
        reader, writer = await asyncio.open_unix_connection(sock=keeper)
        writer.write(protocol.pack(self._agent.opening(capacity.resources, capacity.gpus)))
        from_keeper = asyncio.create_task(self._hear_keeper(reader))
        from_server = asyncio.create_task(self._hear_server(writer))
        try:
            done, _ = await asyncio.wait(
                (from_keeper, from_server), return_when=asyncio.FIRST_COMPLETED
            )
            for task in done:
                task.result()
            return from_keeper in done
        finally:
            from_keeper.cancel()
            from_server.cancel()
            writer.transport.abort()
            await asyncio.sleep(0)  # The transport lets go of the socket before it is closed.

    async def _hear_keeper(self, reader: asyncio.StreamReader) -> None:
        buffer = bytearray()
        impaired_by = None
        with suppress(ConnectionError):
            while data := await reader.read(1 << 16):
                self._folder.reap_launcher()
                buffer += data
                for position, cause in protocol.unpack(buffer):
                    self._spooled = position
                    if cause != impaired_by:
                        impaired_by = cause
                        self._server.send(link.Impaired(cause))
                self._report_spooled()

    async def _hear_server(self, keeper: asyncio.StreamWriter) -> None:
        while isinstance(orders := await self._server.receive(), link.Orders):
            if commands := self._agent.on_orders(orders):
                keeper.write(protocol.pack(commands))
            self._folder.spool.trim(orders.position)
            self._report_spooled()

    def _report_spooled(self) -> None:
        while self._agent.sent < self._spooled and self._agent.may_report and self._report():
            pass

    def _report(self) -> bool:
        records, end = self._folder.spool.read(self._agent.sent)
        if records:
            self._server.send(self._agent.report(records, end))
        return bool(records)

    async def wind_up(self, strays: int) -> link.FromServer | None:
        """Report the rest of a dead keeper's spool, then its end. Return the server's last word."""
        while self._report():
            while not self._agent.may_report:
                if not isinstance(answer := await self._server.receive(), link.Orders):
                    return answer
                self._agent.acknowledged = answer.position
        self._server.send(self._folder.last_word(strays))
        while isinstance(answer := await self._server.receive(), link.Orders):
            pass
        return answer
