"""An engine that runs the operator's own launch, list and stop commands.

Values reach the commands only as environment variables, and are never put into the command text.
"""

import os
import shlex
from collections.abc import Sequence
from math import ceil

import msgspec

from surefoot.engines import subprocesses
from surefoot.engines.protocol import Engine, EngineError, Launch, Pool, seconds_in
from surefoot.protocol.pools import ALLOCATION_STATES, Allocation
from surefoot.spec.text import quoted
from surefoot.storage.local.scripts import strict_shell


class _CommandOptions(msgspec.Struct):
    launch: str
    list: str
    stop: str
    account: str | None = None
    timeout: str = "2m"


class Command(Engine):
    """Manage nodes by running the shell commands in the pool file."""

    default_agent = ("surefoot",)

    def __init__(self, pool: Pool) -> None:
        super().__init__(pool)
        self._options = pool.options_as(_CommandOptions)
        self._seconds = seconds_in("timeout", self._options.timeout)

    def _run(self, name: str, stdin: str = "", **variables: str) -> str:
        pool = self.pool
        variables |= {
            "SUREFOOT_POOL": pool.name,
            "SUREFOOT_PREFIX": pool.prefix,
            "SUREFOOT_CPUS": str(ceil(pool.cpus)),
        }
        argv = [*strict_shell(), "-c", getattr(self._options, name)]
        what = f"the {name} command"
        return subprocesses.run(what, argv, {**pool.environment, **variables}, self._seconds, stdin)

    def check(self) -> None:
        for name in ("launch", "stop", "account"):
            argv = [*strict_shell(), "-n", "-c", getattr(self._options, name) or ""]
            subprocesses.run(
                f"the syntax check of the {name} command", argv, os.environ, self._seconds
            )
        self.list()

    def launch(self, launch: Launch) -> str:
        printed = self._run(
            "launch",
            self.script(launch, f"export SUREFOOT_TOKEN={shlex.quote(launch.token)}\n"),
            SUREFOOT_NODE=launch.node,
            SUREFOOT_SERVER=launch.servers,
            SUREFOOT_TOKEN=launch.token,
        )
        return "".join(printed.strip().splitlines()[-1:]) or "by the launch command"

    def list(self) -> Sequence[Allocation]:
        found = []
        for line in self._run("list").splitlines():
            node, written, detail = [*line.split(None, 2), "", "", ""][:3]
            if self.pool.owns(node):
                state = next(
                    (each for each in ALLOCATION_STATES if each == (written or "running")), None
                )
                if state is None:
                    raise EngineError(
                        f"the list command printed {quoted(line, 200)}. A node's id must be "
                        "followed by queued, running or ended, or by nothing"
                    )
                found.append(Allocation(node, state, detail))
        return found

    def stop(self, allocations: Sequence[Allocation]) -> None:
        """Stop every allocation. If one cannot be stopped, the others are still tried."""
        errors = []
        for each in allocations:
            try:
                self._run("stop", SUREFOOT_NODE=each.node)
            except EngineError as error:
                errors.append(f"for node {each.node}, {error}")
        if errors:
            raise EngineError(errors[0])

    def account(self, node: str) -> str:
        return self._run("account", SUREFOOT_NODE=node) if self._options.account else ""
