"""An engine that runs agents in Ray actors.

It talks to Ray through a separate driver process, because Ray ends a driver that loses its cluster.
"""

import json
import os
import select
import subprocess
import sys
from collections.abc import Sequence
from contextlib import suppress
from importlib.util import find_spec
from tempfile import TemporaryFile
from typing import Any

import msgspec

from surefoot.engines.protocol import Engine, EngineError, Launch, Pool, Unconfirmed, seconds_in
from surefoot.engines.registry import missing_extra
from surefoot.protocol.pools import Allocation
from surefoot.spec.text import from_bytes
from surefoot.spec.units import format_seconds
from surefoot.storage.local.scripts import log_tail


class _RayOptions(msgspec.Struct):
    address: str | None = None
    resources: dict[str, float] = {}
    labels: dict[str, str] = {}
    timeout: str = "1m"


class Ray(Engine):
    """Run each node in an actor on an existing Ray cluster."""

    round_seconds = 5.0

    def __init__(self, pool: Pool) -> None:
        super().__init__(pool)
        if find_spec("ray") is None:
            raise missing_extra("ray", "No module named 'ray'")
        options = pool.options_as(_RayOptions)
        self._seconds = seconds_in("timeout", options.timeout)
        self._address = options.address or os.environ.get("RAY_ADDRESS") or "auto"
        if self._address == "local":
            raise EngineError(
                'the address "local" would start a new Ray cluster. Give the address of a '
                "cluster that is already running"
            )
        self._needs = {
            "num_cpus": pool.cpus,
            "num_gpus": pool.gpus,
            "memory": pool.memory_bytes,
            "resources": options.resources,
            "label_selector": options.labels,
        }
        self._driver: subprocess.Popen[bytes] | None = None
        self._driver_stderr = TemporaryFile()  # noqa: SIM115

    def _ask(self, method: str, *arguments: object) -> Any:
        if self._driver is None or self._driver.poll() is not None:
            self._connect()
        assert self._driver and self._driver.stdin and self._driver.stdout
        with suppress(BrokenPipeError):
            self._driver.stdin.write(json.dumps([method, arguments]).encode() + b"\n")
            self._driver.stdin.flush()
        is_ready = select.select([self._driver.stdout], [], [], self._seconds)[0]
        if not (line := is_ready and self._driver.stdout.readline()):
            self._disconnect()
            what = (
                "stopped responding"
                if is_ready
                else f"did not answer within {format_seconds(self._seconds)}"
            )
            said = from_bytes(log_tail(self._driver_stderr)).strip().splitlines()[-1:]
            raise Unconfirmed(": ".join((f"Ray at {self._address} {what}", *said)))
        error, answer = json.loads(line)
        if error:
            self._disconnect()
            raise EngineError(f"Ray at {self._address} says: {error}")
        return answer

    def _connect(self) -> None:
        self._disconnect()
        self._driver_stderr.seek(0)
        self._driver_stderr.truncate()
        self._driver = subprocess.Popen(
            [sys.executable, "-P", "-m", "surefoot.engines.ray_driver"],
            env={"RAY_USAGE_STATS_ENABLED": "0", **os.environ},
            cwd="/",
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._driver_stderr,
            start_new_session=True,
        )
        self._ask("connect", self._address, f"surefoot-{self.pool.prefix}", not self.pool.agent)

    def _disconnect(self) -> None:
        if self._driver:
            with suppress(BrokenPipeError), self._driver:
                self._driver.kill()
            self._driver = None

    def check(self) -> None:
        self._ask("check", self._needs)

    def launch(self, launch: Launch) -> str:
        agent, arguments = [*self.pool.agent], [*launch.arguments]
        actor = self._ask("launch", launch.node, self._needs, agent, arguments, launch.token)
        return f"as actor {actor}"

    def list(self) -> Sequence[Allocation]:
        found = [Allocation(*each) for each in self._ask("list", self._needs)]
        return [each for each in found if self.pool.owns(each.node)]

    def stop(self, allocations: Sequence[Allocation]) -> None:
        self._ask("stop", [each.node for each in allocations])

    def account(self, node: str) -> str:
        return str(self._ask("account", node))

    def close(self) -> None:
        self._disconnect()
        self._driver_stderr.close()
