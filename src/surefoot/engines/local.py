"""An engine that runs agents as processes on the server's machine. They outlive the server.

Each agent inherits a lock on its own pid file. So any later server can tell whether the agent is
alive, and never signals a pid that has been reused.
"""

import os
import shutil
import signal
import subprocess
import time
from collections.abc import Sequence
from contextlib import suppress

import msgspec

from surefoot.engines.protocol import Engine, EngineError, Launch, Pool
from surefoot.engines.subprocesses import log_tail_of
from surefoot.protocol.pools import Allocation
from surefoot.spec.text import quoted
from surefoot.storage.local import locks

_KILL_AFTER_SECONDS = 60.0
_WRITE_PID = 'echo $$ > "$0"; exec "$@"'


class Local(Engine):
    """Run each node as a process on the server's machine."""

    round_seconds = 2.0

    def __init__(self, pool: Pool) -> None:
        super().__init__(pool)
        pool.options_as(msgspec.Struct)
        self._children: dict[str, subprocess.Popen[bytes]] = {}
        self._stopped_at: dict[str, float] = {}

    def _path(self, node: str, suffix: str) -> str:
        return os.path.join(self.pool.folder, f"{node}.{suffix}")

    def check(self) -> None:
        if self.pool.agent and not shutil.which(self.pool.agent[0]):
            raise EngineError(
                f"agent: the program {quoted(self.pool.agent[0])} was not found on the server's "
                "machine"
            )

    def launch(self, launch: Launch) -> str:
        os.makedirs(self.pool.folder, 0o700, exist_ok=True)
        path = self._path(launch.node, "pid")
        with open(path, "wb") as lock, open(self._path(launch.node, "log"), "ab") as log:
            locks.lock(lock, path, wait=True)
            child = self._children[launch.node] = subprocess.Popen(
                ["/bin/sh", "-c", _WRITE_PID, path, *self.command(launch)],
                env=os.environ | {"SUREFOOT_TOKEN": launch.token},
                cwd="/",
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                pass_fds=[lock.fileno()],
                start_new_session=True,
            )
        return f"as pid {child.pid}"

    def list(self) -> Sequence[Allocation]:
        if not os.path.isdir(self.pool.folder):
            return []
        names = os.listdir(self.pool.folder)
        nodes = (name.removesuffix(".pid") for name in names if name.endswith(".pid"))
        return [self._allocation_of(node) for node in nodes if self.pool.owns(node)]

    def _allocation_of(self, node: str) -> Allocation:
        with open(path := self._path(node, "pid")) as file:
            if not locks.lock(file, path, is_shared=True):
                pid = file.read().strip()
                return Allocation(node, "running", f"its agent has pid {pid}", pid)
        code = self._children[node].poll() if node in self._children else None
        if code is not None and code < 0:
            return Allocation(node, "ended", f"its agent was killed by signal {-code}")
        return Allocation(
            node, "ended", "its agent exited" + (f" with code {code}" if code is not None else "")
        )

    def stop(self, allocations: Sequence[Allocation]) -> None:
        for node in (each.node for each in allocations):
            with suppress(FileNotFoundError, ProcessLookupError):
                now = self._allocation_of(node)
                if now.state == "ended":
                    self._forget(node)
                elif now.handle:
                    waited = time.monotonic() - self._stopped_at.setdefault(node, time.monotonic())
                    is_late = waited > _KILL_AFTER_SECONDS
                    os.kill(int(now.handle), signal.SIGKILL if is_late else signal.SIGTERM)

    def _forget(self, node: str) -> None:
        self._stopped_at.pop(node, None)
        if child := self._children.pop(node, None):
            child.poll()
        with suppress(FileNotFoundError):
            os.unlink(self._path(node, "log"))
        os.unlink(self._path(node, "pid"))

    def account(self, node: str) -> str:
        return log_tail_of(self._path(node, "log")) or ""
