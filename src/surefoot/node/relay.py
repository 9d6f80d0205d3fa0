"""The agent's I/O: carry commands to a keeper, and its spool to the server, until the node ends."""

import asyncio
import socket
from collections.abc import Awaitable, Callable, Iterator
from contextlib import closing, contextmanager, nullcontext, suppress

from surefoot.node.agent import Agent, Places, events_of
from surefoot.node.capacity import Capacity
from surefoot.node.files.chores import FileChores
from surefoot.node.files.supply import Origin, Supply
from surefoot.node.folder import NodeFolder
from surefoot.node.keeper import protocol
from surefoot.node.setup import Setup
from surefoot.wire import link

AgentLink = link.Link[link.FromAgent, link.FromServer]
Dial = Callable[[], Awaitable[AgentLink]]
_REDIAL_SECONDS = 1.0
_CHORES_POLL_SECONDS = 0.01


class Relay:
    def __init__(
        self, folder: NodeFolder, setup: Setup, supply: Supply, dial: Dial, origin: Origin | None
    ) -> None:
        self.folder = folder
        self.is_linked = False
        self._setup = setup
        self._dial = dial
        self._chores = FileChores(folder.path, setup, supply, origin)
        self._places = Places(
            folder.id,
            supply.objects.work_directory,
            setup.environment,
            setup.shared,
            setup.is_local,
        )
        self._has_recovered = False

    def leave(self) -> None:
        self._chores.custody.leave()
        self._chores.on_news()

    async def run(self) -> None:
        """Serve one node for the rest of its life, over as many links as that takes."""
        folder, setup, strays = self.folder, self._setup, 0
        capacity = setup.capacity.resources
        hello = link.Hello(
            folder.id,
            folder.name,
            setup.pool,
            capacity,
            self._places.work_directory,
            setup.traits(),
        )
        with closing(self._chores):
            while True:
                if (keeper := folder.connect()) is None:
                    strays += await folder.end_strays()  # Before the server can retry their jobs.
                with keeper or nullcontext(), closing(await self._dial()) as server:
                    server.send(hello)
                    answer = await server.receive()
                    if isinstance(answer, link.Welcome) and folder.accepts_epoch(answer.epoch):
                        with self._session(answer, server) as session:
                            if keeper is None:
                                answer = await session.wind_up(strays)
                            elif await session.serve(keeper, setup.capacity):
                                continue
                    if isinstance(answer, link.Farewell) and folder.accepts_epoch(answer.epoch):
                        folder.interrupt_keeper()
                        await folder.end_strays()
                        folder.remove()
                        return
                await asyncio.sleep(_REDIAL_SECONDS if setup.is_local else _REDIAL_SECONDS / 4)

    @contextmanager
    def _session(self, welcome: link.Welcome, server: AgentLink) -> "Iterator[_Session]":
        if not self._has_recovered and self.folder.is_of_this_boot:
            _recover(self.folder, self._chores, welcome.position)
        self._has_recovered = self.is_linked = self._chores.is_linked = True
        try:
            yield _Session(
                self.folder,
                Agent(self._places, welcome, self._chores.custody),
                self._chores,
                server,
            )
        finally:
            self.is_linked = self._chores.is_linked = False
            self._chores.on_news = lambda: None


def _recover(folder: NodeFolder, chores: FileChores, reported: int) -> None:
    """Find the ends that an earlier agent took out of the stream, and never delivered."""
    chores.recover()
    start = folder.spool.oldest()
    while chores.custody.held and start < reported:
        records, end = folder.spool.read(start)
        for event in events_of(records):
            if isinstance(event, link.Ended):
                chores.custody.sift(event, (start, end))
        start = end if records else reported


class _Session:
    """One link."""

    def __init__(
        self, folder: NodeFolder, agent: Agent, chores: FileChores, server: AgentLink
    ) -> None:
        self._folder = folder
        self._agent = agent
        self._chores = chores
        self._server = server
        self._keeper: asyncio.StreamWriter | None = None
        self._spooled = 0
        self._keeper_impaired_by: str | None = None
        self._impaired_by: str | None = None
        chores.on_news = self._pass_on
        if cached := chores.supply.take_news(from_the_start=True):
            server.send(cached)

    async def serve(self, keeper: socket.socket, capacity: Capacity) -> bool:
        """Relay until either side goes. Return True if that was the keeper."""
        reader, self._keeper = await asyncio.open_unix_connection(sock=keeper)
        self._keeper.write(protocol.pack(self._agent.opening(capacity.resources, capacity.gpus)))
        from_keeper = asyncio.create_task(self._hear_keeper(reader))
        from_server = asyncio.create_task(self._hear_server())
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
            self._keeper.transport.abort()
            self._keeper = None
            await asyncio.sleep(0)  # The transport lets go of the socket before it is closed.

    async def _hear_keeper(self, reader: asyncio.StreamReader) -> None:
        buffer = bytearray()
        with suppress(ConnectionError):
            while data := await reader.read(1 << 16):
                self._folder.reap_launcher()
                buffer += data
                for notice in protocol.unpack(buffer):
                    self._spooled, self._keeper_impaired_by = notice
                self._report_spooled()

    async def _hear_server(self) -> link.FromServer | None:
        """Return its last word."""
        while isinstance(orders := await self._server.receive(), link.Orders):
            if orders.epoch != self._agent.epoch:
                return None
            self._command(self._agent.on_orders(orders))
            self._folder.spool.trim(self._chores.custody.spool_needed_from(orders.position))
            self._report_spooled()
        return orders

    def _command(self, commands: list[protocol.Message]) -> None:
        if commands and self._keeper:
            self._keeper.write(protocol.pack(commands))

    def _pass_on(self) -> None:
        self._command(self._chores.custody.take_commands())
        for message in self._chores.custody.take_messages(self._agent.sent):
            self._server.send(message)
        if cached := self._chores.supply.take_news():
            self._server.send(cached)
        if (cause := self._keeper_impaired_by or self._chores.shortage) != self._impaired_by:
            self._impaired_by = cause
            self._server.send(link.Impaired(cause))

    def _report_spooled(self) -> None:
        while self._agent.sent < self._spooled and self._agent.may_report and self._report():
            pass
        self._pass_on()

    def _report(self) -> bool:
        records, end = self._folder.spool.read(self._agent.sent)
        if records:
            self._server.send(self._agent.report(records, end))
        return bool(records)

    async def wind_up(self, strays: int) -> link.FromServer | None:
        """Report the rest of a dead keeper's work, then its end. Return the server's last word."""
        hearing = asyncio.create_task(self._hear_server())
        custody = self._chores.custody
        try:
            while not hearing.done():
                if self._agent.may_report:
                    if self._report():
                        continue
                    custody.let_go_of_unended(but=set())
                    self._chores.clear_now()
                    self._pass_on()
                    if not custody.held and self._chores.is_idle:
                        self._server.send(self._folder.last_word(strays))
                        break
                await asyncio.wait([hearing], timeout=_CHORES_POLL_SECONDS)
            return await hearing
        finally:
            hearing.cancel()
