"""Keep one live node on this computer: take back what an earlier agent left, replace the dead."""

import asyncio
import logging
import time

from surefoot.node.capacity import Capacity
from surefoot.node.folder import NodeFolder
from surefoot.node.relay import Dial, relay
from surefoot.store.objects import Objects

_log = logging.getLogger(__name__)
_POOL = "local"
_HEALTHY_LIFE_SECONDS = 5.0
_MAX_PAUSE_SECONDS = 30.0


class LocalNodes:
    def __init__(
        self, root: str, capacity: Capacity, use_cgroups: bool, dial: Dial, objects: Objects
    ) -> None:
        self.trouble: str | None = None
        self.replacing = True
        """Cleared when the server is about to exit."""
        self._root = root
        self._capacity = capacity
        self._use_cgroups = use_cgroups
        self._dial = dial
        self._objects = objects

    async def _relay(self, folder: NodeFolder) -> None:
        await relay(folder, _POOL, self._capacity, self._dial, self._objects)

    async def run(self) -> None:
        async with asyncio.TaskGroup() as earlier:
            for folder in NodeFolder.existing(self._root):
                earlier.create_task(self._relay(folder))
        pause = 0.0
        while self.replacing and self._capacity.resources.millicpus:
            began = time.monotonic()
            try:
                folder = NodeFolder.launch(self._root, self._use_cgroups)
            except OSError as error:
                self.trouble = f"cannot start a node in {self._root}: {error.strerror}."
                _log.error("%s", self.trouble)
                await asyncio.sleep(1)
                continue
            self.trouble = None
            await self._relay(folder)
            if time.monotonic() - began > _HEALTHY_LIFE_SECONDS:
                pause = 0.0
            elif self.replacing:  # A keeper that cannot live must not fill the ledger with nodes.
                await asyncio.sleep(pause)
                pause = min(2 * pause + 0.1, _MAX_PAUSE_SECONDS)
