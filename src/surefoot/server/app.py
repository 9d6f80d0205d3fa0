"""Assemble a server and its local node, and run the server until it stops."""

import asyncio
import gc
import logging
import os
import signal
import socket
import sys
import time
from collections.abc import Callable
from contextlib import closing, suppress
from functools import cache
from typing import TYPE_CHECKING

import surefoot
from surefoot.core.model.state import State
from surefoot.errors import SurefootError, Unavailable
from surefoot.home import Home
from surefoot.ledger.drivers.base import Database, Deposed
from surefoot.ledger.drivers.sqlite import SqliteDatabase
from surefoot.node import capacity
from surefoot.node.agent.supervisor import KeeperSupervisor
from surefoot.node.config import AgentConfig, own_environment
from surefoot.node.files.object_cache import ObjectCache
from surefoot.node.keeper.free_space import Reserve
from surefoot.server.auth.secrets import Vault
from surefoot.server.automation.schedule_runner import ScheduleRunner
from surefoot.server.automation.webhooks import Webhooks
from surefoot.server.batches.status import StatusService
from surefoot.server.commit_loop import CommitLoop
from surefoot.server.home_lock import HomeLock
from surefoot.server.http import tls
from surefoot.server.maintenance.gc_loop import GarbageCollector
from surefoot.server.nodes.connections import NodeConnections
from surefoot.server.nodes.local_transport import LocalLink
from surefoot.server.parts import Frontends, Parts
from surefoot.server.pools.reconciler import Reconciler
from surefoot.server.shutdown import Shutdown
from surefoot.spec.config import Config
from surefoot.spec.text import to_bytes
from surefoot.storage.credentials import take_keys
from surefoot.storage.store import Store, open_store

if TYPE_CHECKING:
    from surefoot.server.http.router import Router

_log = logging.getLogger(__name__)
_NODE_WAIT_SECONDS = 3.0
_RESERVE_BYTES = 12 << 20
# Python's thread switch interval. While a thread is busy with a long read, the event loop waits
# this long for the GIL after each of its system calls.
_THREAD_TURN_SECONDS = 0.0005


def serve(
    home: Home,
    config: Config,
    home_lock: HomeLock,
    frontends: Frontends,
    exit_when_idle: bool,
    on_ready: Callable[[], None],
) -> None:
    store = open_store(home, config.store, os.environ)
    take_keys()
    sys.setswitchinterval(_THREAD_TURN_SECONDS)
    # Reject a bad TLS configuration now, and not later during a failover.
    tls.tls_context(config, None)
    on_ready = cache(on_ready)

    def lead(database: Database) -> bool:
        """Serve as the leader until the server stops. Return whether another server took over."""
        was_deposed = False
        with closing(database):
            server = _Server(home, config, home_lock, database, store, frontends, exit_when_idle)
            try:
                asyncio.run(server.run(on_ready))
            except* Deposed:
                _log.error("another server has taken the lead")
                was_deposed = True
            except* SurefootError as group:
                raise group.exceptions[0] from None
            finally:
                store.logs.finish_sending()
        return was_deposed

    if config.db is None:
        if (
            os.path.isfile(home.ledger)
            and not os.path.getsize(home.ledger)
            and store.other_ledgers("")
        ):
            raise Unavailable(
                f"the ledger {home.ledger} is damaged: it is empty, though its store has been "
                "used. It was left untouched. Next: move it aside, and surefoot restore a backup"
            )
        # Even on a full disk the server must be able to start, because `gc` needs a server.
        _reserve_of(home).make_room()
        lead(SqliteDatabase(home.ledger))
        return
    try:
        from surefoot.ledger.leader_lease import Lease
    except ImportError:
        raise Unavailable("PostgreSQL needs an extra: pip install '.[postgres]'") from None
    from surefoot.server.standby import wait_for_lead

    holder = f"{socket.gethostname()} (pid {os.getpid()})"
    while True:
        with closing(Lease(config.db, holder, config.leader_lease_seconds)) as lease:
            database = asyncio.run(wait_for_lead(home, lease, on_ready))
            if not database or not lead(database):
                return


def _reserve_of(home: Home) -> Reserve:
    return Reserve(home.path, _RESERVE_BYTES)


class _Server:
    def __init__(
        self,
        home: Home,
        config: Config,
        home_lock: HomeLock,
        database: Database,
        store: Store,
        frontends: Frontends,
        exit_when_idle: bool,
    ) -> None:
        self._home = home
        self._config = config
        self._home_lock = home_lock
        self._store = store
        self._commits = CommitLoop(
            database, store.logs, config.node_lost_after_seconds, reserve=_reserve_of(home)
        )
        vault = Vault(config.secret_key or home.secret_key)
        self._links = NodeConnections(self._commits, store.object_store, vault)
        self._webhooks = Webhooks(self._commits, vault, config.webhook_hosts)
        ScheduleRunner(self._commits)
        self._shutdown = Shutdown(
            self._commits, config.idle_exit_seconds if exit_when_idle else None
        )
        measured = capacity.measure(config.local, home.path, os.environ)
        self._wants_node = measured.resources.millicpus > 0
        setup = AgentConfig(
            home.nodes, "local", measured, config.local.cgroups, own_environment(), is_local=True
        )
        object_cache = ObjectCache(store.local, is_cache=store.bucket is not None)
        self._local = KeeperSupervisor(setup, object_cache, lambda _: (self._dial, store.bucket))
        self._status_service = StatusService(self._commits, lambda: self._local.trouble)
        self._garbage_collector = GarbageCollector(home, config, self._commits, self._links, store)
        self._parts = Parts(
            *(home, config, store, self._commits, self._links, vault),
            *(self._shutdown, self._status_service, self._garbage_collector),
        )
        self._frontends = frontends
        self._tasks = asyncio.TaskGroup()

    async def _dial(self) -> LocalLink:
        server_end, agent_end = LocalLink.pair()
        self._tasks.create_task(self._links.serve(server_end))
        return agent_end

    async def run(self, on_ready: Callable[[], None]) -> None:
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            asyncio.get_running_loop().add_signal_handler(number, self._shutdown.end)
        # The loops share one task group, so that if any of them fails, the whole process exits.
        async with self._tasks as tasks:
            commits, local = map(tasks.create_task, (self._commits.run(), self._local.run()))
            await asyncio.sleep(0)
            # The import is here so that the HTTP modules load while the keeper is starting.
            from surefoot.server.http.router import Router

            router = Router(self._parts, self._frontends, tasks)
            # Everything loaded so far lives until exit, so Python's garbage collector can skip it.
            gc.freeze()
            # Wait for the local node's reports first, so that no reply shows finished jobs as
            # running.
            deadline = time.monotonic() + _NODE_WAIT_SECONDS
            while self._wants_node and not self._has_node() and time.monotonic() < deadline:
                await self._commits.next_change(0.1)
            await self._answer_requests(router, on_ready)
            await self._close_idle_node(local)
            commits.cancel()
            local.cancel()
        _log.info("stopped")

    def _has_node(self) -> bool:
        nodes = self._commits.state.nodes.values()
        is_linked = any(
            node.traits.is_local and (node.takes_work or node.draining) for node in nodes
        )
        return is_linked or self._status_service.trouble() is not None

    async def _answer_requests(self, router: "Router", on_ready: Callable[[], None]) -> None:
        if self._config.db:
            await self._commits.request(self._check_store)
        await router.open()
        reconciler = Reconciler(self._home, self._commits, router.agent_listeners)
        background_tasks = [
            self._tasks.create_task(each.run())
            for each in (reconciler, self._garbage_collector, self._webhooks)
        ]
        on_ready()
        at = f", at {router.url}" if router.url else ""
        _log.info(
            "Surefoot %s serves %s as pid %s%s",
            surefoot.__version__,
            self._home.path,
            os.getpid(),
            at,
        )
        await self._shutdown.wait_for_end(
            self._home_lock.still_holds,
            lambda: (
                self._webhooks.is_busy
                or self._garbage_collector.lock.locked()
                or router.browsers.is_wanted
            ),
        )
        if self._home_lock.still_holds():
            with suppress(FileNotFoundError):
                os.unlink(self._home.socket)
        for background_task in background_tasks:
            background_task.cancel()
        await router.close()

    def _check_store(self, _state: State) -> None:
        database, name = self._commits.database, to_bytes(self._store.name)
        database.all("insert_setting", name="store", value=name)
        if (first := database.one("setting", name="store")["value"]) != name:
            _log.warning(
                "this ledger's first server had the store %s, and this one has %s. Unless they "
                "hold the same files, logs will be missing and outputs will be made again.",
                os.fsdecode(first),
                self._store.name,
            )

    async def _close_idle_node(self, local: asyncio.Task[None]) -> None:
        """Shut down the local node if it is idle.

        A keeper with running jobs is left running, and the next server reconnects to it.
        """

        def close(state: State) -> None:
            for node in state.nodes.values():
                node.closing |= node.traits.is_local

        self._local.replacing = False
        self._commits.post(close)
        own = [
            node
            for node in self._commits.state.nodes.values()
            if node.traits.is_local and node.connection_id
        ]
        if own and not any(node.attempts for node in own):
            await asyncio.wait([local], timeout=_NODE_WAIT_SECONDS)
