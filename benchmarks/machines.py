"""A server that listens and by default runs no jobs, and the people and agents who reach it."""

import subprocess
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager

from benchmarks.rig import SUREFOOT, Home, new_home
from tests.support.harness import until
from tests.support.network import Machine
from tests.support.services import free_port


class Machines:
    def __init__(self, home: Home, stack: ExitStack, host: str | None) -> None:
        self.home = home
        self.listen = f"{host or '127.0.0.1'}:{free_port()}"
        self.url = f"{'https' if host else 'http'}://{self.listen}"
        self.processes: dict[str, subprocess.Popen] = {}
        self._stack = stack

    def start(self, *arguments: str, env: Mapping[str, str], prefix: Sequence[str] = ()) -> None:
        process = subprocess.Popen(
            [*prefix, SUREFOOT, *arguments], env=env, stderr=subprocess.DEVNULL
        )
        self.processes[arguments[0]] = self._stack.enter_context(process)
        self._stack.callback(process.terminate)

    def elsewhere(self, role: str) -> dict[str, str]:
        token = subprocess.check_output(
            [SUREFOOT, "token", "create", "--role", role],
            env=self.home.env,
            text=True,
            stderr=subprocess.DEVNULL,
        )
        return self.home.env | {
            "SUREFOOT_HOME": str(self.home.path / role),
            "SUREFOOT_SERVER": self.url,
            "SUREFOOT_TOKEN": token.strip(),
        }

    def add_agent(self) -> None:
        self.start("agent", "--dir", str(self.home.path / "agent"), env=self.elsewhere("node"))
        self.wait_for_nodes(1)

    def wait_for_nodes(self, count: int) -> None:
        until(lambda: [n["state"] for n in self.home.json_lines("nodes")] == ["ready"] * count)


@contextmanager
def listening(
    *flags: str, keys: Mapping[str, str] = {}, on: Machine | None = None, local: str = "cpus: 0"
) -> Iterator[Machines]:
    """The server listens on loopback, unless it is `on` a machine of its own."""
    with new_home() as home, ExitStack() as stack:
        (home.path / "config.yaml").write_text(f"local: {{{local}}}")
        machines = Machines(home, stack, on and on.address)
        command = ("server", "run", "--listen", machines.listen, *flags)
        machines.start(*command, env=home.env | keys, prefix=on.prefix if on else ())
        until(lambda: home.json("server", "status").get("url"))
        yield machines
