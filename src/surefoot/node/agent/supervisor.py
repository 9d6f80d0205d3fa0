"""Keep one node running: resume the nodes of an earlier agent, and replace a keeper that dies."""

import asyncio
import logging
import time
from collections.abc import Callable

from surefoot.errors import Unavailable
from surefoot.node.agent.keeper_handle import KeeperHandle
from surefoot.node.agent.session import Dial, NodeSession
from surefoot.node.bootstrap.health import HealthMonitor
from surefoot.node.config import AgentConfig
from surefoot.node.files.object_cache import ObjectCache, RemoteStore
from surefoot.protocol.link import OffDuty

_log = logging.getLogger(__name__)
_HEALTHY_LIFE_SECONDS = 5.0
_MAX_PAUSE_SECONDS = 30.0
Connect = Callable[[KeeperHandle], tuple[Dial, RemoteStore | None]]


class KeeperSupervisor:
    """Runs a session for each of the agent's nodes, and launches a keeper when none is left."""

    def __init__(
        self,
        config: AgentConfig,
        object_cache: ObjectCache,
        connect: Connect,
        health: HealthMonitor | None = None,
    ) -> None:
        self.trouble: str | None = None
        self.replacing = True
        """Whether to launch a new keeper. It becomes False when the process is about to exit."""
        self.sessions: list[NodeSession] = []
        self._config = config
        self._object_cache = object_cache
        self._connect = connect
        self._health = health
        self._off_duty: OffDuty | None = None

    def set_off_duty(self, off_duty: OffDuty | None) -> None:
        self._off_duty = off_duty
        for session in self.sessions:
            session.set_off_duty(off_duty)

    async def _session(self, handle: KeeperHandle, is_replaced: bool = False) -> None:
        dial, origin = self._connect(handle)
        session = NodeSession(handle, self._config, self._object_cache, dial, origin, self._health)
        self.sessions.append(session)
        session.set_off_duty(self._off_duty)
        # Two keepers must not both offer the same machine's resources. A keeper must also be
        # replaced if --run-as-submitter has changed, because it reads that only at its start.
        if is_replaced or handle.runs_as_submitter != self._config.runs_as_submitter:
            session.leave()
        watching = self._health and asyncio.create_task(self._health.watch())
        try:
            await session.run()
        except FileNotFoundError:
            handle.check_in_place()
            raise
        finally:
            if watching:
                watching.cancel()
            self.sessions.remove(session)

    async def run(self) -> None:
        config = self._config
        async with asyncio.TaskGroup() as earlier:
            handles = sorted(KeeperHandle.existing(config.root), key=KeeperHandle.launched_at)
            for handle in handles:
                earlier.create_task(self._session(handle, is_replaced=handle is not handles[-1]))
        pause = 0.0
        while self.replacing and config.capacity.resources.millicpus:
            began = time.monotonic()
            try:
                handle = KeeperHandle.launch(
                    config.root,
                    config.use_cgroups,
                    config.name,
                    config.node,
                    config.runs_as_submitter,
                )
            except OSError as error:
                self.trouble = f"cannot start a node in {config.root}: {error.strerror}."
                if config.node:
                    raise Unavailable(self.trouble) from None
                _log.error("%s", self.trouble)
                await asyncio.sleep(1)
                continue
            self.trouble = None
            _log.info("node %s: %s", handle.id, handle.enforcement_in_words(config))
            await self._session(handle)
            self.replacing &= not config.node  # A pool replaces its own nodes.
            if time.monotonic() - began > _HEALTHY_LIFE_SECONDS:
                pause = 0.0
            elif self.replacing:
                # Back off, so that a keeper that keeps dying does not fill the ledger with nodes.
                await asyncio.sleep(pause)
                pause = min(2 * pause + 0.1, _MAX_PAUSE_SECONDS)
