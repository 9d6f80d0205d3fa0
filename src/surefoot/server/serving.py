"""Put a server together, with its local node, and run it until it ends."""

import asyncio
import gc
import logging
import os
import signal
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress

import uvicorn

import surefoot
from surefoot.core.state import State
from surefoot.disk.digests import Digests
from surefoot.errors import Unavailable
from surefoot.home import Home, listen_unix
from surefoot.ledger.database import Database
from surefoot.node import capacity
from surefoot.node.local import LocalNodes
from surefoot.server.claim import Claim
from surefoot.server.commits import CommitLoop
from surefoot.server.lifetime import Lifetime
from surefoot.server.links import NodeLinks
from surefoot.server.local_link import LocalLink
from surefoot.server.questions import Questions
from surefoot.server.routes import Api
from surefoot.spec.config import Config
from surefoot.store.logs import LogStore
from surefoot.store.objects import Objects

_log = logging.getLogger(__name__)
_NODE_WAIT_SECONDS = 3.0


class _HttpServer(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield  # The lifetime handles them.


def serve(
    home: Home, config: Config, claim: Claim, exit_when_idle: bool, on_ready: Callable[[], None]
) -> None:
    with closing(Database(home.ledger)) as database:
        server = _Server(home, config, claim, database, exit_when_idle)
        gc.freeze()  # What is loaded by now lives for ever, and collections can skip it.
        try:
            asyncio.run(server.run(on_ready))
        except* Unavailable as group:
            raise group.exceptions[0] from None


class _Server:
    def __init__(
        self, home: Home, config: Config, claim: Claim, database: Database, exit_when_idle: bool
    ) -> None:
        self._home = home
        self._claim = claim
        store = config.store or home.store
        logs = LogStore(store)
        self._objects = Objects(store, Digests(home.digests))
        self._commits = CommitLoop(database, logs, config.node_lost_after_seconds)
        self._links = NodeLinks(self._commits)
        self._lifetime = Lifetime(
            self._commits, config.idle_exit_seconds if exit_when_idle else None
        )
        measured = capacity.measure(config.local, home.path, os.environ)
        self._wants_node = measured.resources.millicpus > 0
        self._local = LocalNodes(
            home.nodes, measured, config.local.cgroups, self._dial, self._objects
        )
        self._questions = Questions(self._commits, lambda: self._local.trouble)
        self._tasks = asyncio.TaskGroup()

    async def _dial(self) -> LocalLink:
        server_end, agent_end = LocalLink.pair()
        self._tasks.create_task(self._links.serve(server_end))
        return agent_end

    async def run(self, on_ready: Callable[[], None]) -> None:
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            asyncio.get_running_loop().add_signal_handler(number, self._lifetime.end)
        # In one group, so that any loop that dies takes the process down with it.
        async with self._tasks as tasks:
            commits, local = map(tasks.create_task, (self._commits.run(), self._local.run()))
            # Hear from the node first, so that no answer shows finished jobs as running.
            await self._until(lambda: self._has_node() or not self._wants_node)
            await self._answer_requests(on_ready)
            await self._close_idle_nodes(local)
            commits.cancel()
            local.cancel()
        _log.info("stopped")

    def _has_node(self) -> bool:
        working = any(node.takes_work for node in self._commits.state.nodes.values())
        return working or self._questions.trouble() is not None

    async def _until(self, condition: Callable[[], bool]) -> None:
        deadline = time.monotonic() + _NODE_WAIT_SECONDS
        while not condition() and time.monotonic() < deadline:
            await self._commits.next_change(0.1)

    async def _answer_requests(self, on_ready: Callable[[], None]) -> None:
        api = Api(self._home, self._commits, self._questions, self._lifetime, self._objects)
        settings = uvicorn.Config(
            self._lifetime.guard(api.application()),
            interface="asgi3",
            http="h11",
            ws="none",
            lifespan="off",
            log_config=None,
            log_level="warning",
            access_log=False,
            proxy_headers=False,
            timeout_graceful_shutdown=2,
        )
        try:
            listener = listen_unix(self._home.socket)
        except OSError as error:
            raise Unavailable(f"cannot listen on {self._home.socket}: {error.strerror}.") from None
        http = _HttpServer(settings)
        answering = self._tasks.create_task(http.serve([listener]))
        on_ready()
        _log.info(
            "Surefoot %s serves %s as pid %s", surefoot.__version__, self._home.path, os.getpid()
        )
        await self._lifetime.wait_for_end(self._claim.still_holds)
        if self._claim.still_holds():
            with suppress(FileNotFoundError):
                os.unlink(self._home.socket)
        http.should_exit = True
        await answering

    async def _close_idle_nodes(self, local: asyncio.Task[None]) -> None:
        """A keeper with running jobs is left alone: the next server takes it back."""
        self._local.replacing = False
        self._commits.post(_close_nodes)
        nodes = self._commits.state.nodes.values()
        if nodes and not any(node.attempts for node in nodes):
            await asyncio.wait([local], timeout=_NODE_WAIT_SECONDS)


def _close_nodes(state: State) -> None:
    for node in state.nodes.values():
        node.closing = True
