"""The Ray engine's driver process.

It reads requests from stdin until that closes. Each request and each answer is one line of JSON.

This module runs as `__main__`, so Ray sends the actor's class by value. That class may therefore
use only the standard library. Actors are named and detached, so they outlive this process and the
next driver can find them.
"""

import ctypes
import importlib
import json
import os
import signal
import subprocess
import sys
import tempfile
import threading
import time
from typing import Any

import msgspec
import ray

_AGENT_NEEDS = ("surefoot", "click", "msgspec", "urllib3", "websockets")
_PR_SET_PDEATHSIG = 1
_LINGER_SECONDS = 60.0
_KILL_AFTER_SECONDS = 60.0
_LOOK_SECONDS = 1.0
_OUTPUT_BYTES = 16 << 10


class AgentActor:
    """A Ray actor that runs one agent, and holds the node's resources while the agent runs."""

    def __init__(self, agent: list[str], arguments: list[str], token: str) -> None:
        prctl = ctypes.CDLL(None).prctl
        self._log = tempfile.TemporaryFile()  # noqa: SIM115
        self._process = subprocess.Popen(
            [*(agent or (sys.executable, "-P", "-m", "surefoot")), *arguments],
            env=os.environ | {"SUREFOOT_TOKEN": token},
            stdin=subprocess.DEVNULL,
            stdout=self._log,
            stderr=self._log,
            preexec_fn=lambda: prctl(_PR_SET_PDEATHSIG, signal.SIGTERM),
        )
        threading.Thread(target=self._end_with_agent, daemon=True).start()

    def _end_with_agent(self) -> None:
        """End the actor after its agent exits, even if no server ever stops it.

        The delay gives a server time to read why the agent ended.
        """
        self._process.wait()
        time.sleep(_LINGER_SECONDS)
        os._exit(0)

    def look(self) -> tuple[int | None, str]:
        """Return the agent's exit code and output. Actors outlive upgrades, so keep this name."""
        start = max(0, os.fstat(self._log.fileno()).st_size - _OUTPUT_BYTES)
        output = os.pread(self._log.fileno(), _OUTPUT_BYTES, start)
        return self._process.returncode, output.decode(errors="replace")

    def stop(self) -> None:
        self._process.terminate()


class _Actor(msgspec.Struct):
    handle: Any
    state: str = "queued"
    detail: str = ""
    output: str = ""
    pending_status: Any = None
    stopped_at: float | None = None

    def read_status(self) -> None:
        pending_status, self.pending_status = self.pending_status, None
        try:
            code, self.output = ray.get(pending_status)
        except ray.exceptions.ActorUnavailableError:
            return  # Ray does not know yet whether the actor is dead.
        except ray.exceptions.RayError as error:
            self.state, self.detail = "ended", "its actor died"
            self.output += f"{error}\n"
        else:
            self.state = "running" if code is None else "ended"
            self.detail = (
                "its actor is alive" if code is None else f"its agent exited with code {code}"
            )


class _Driver:
    def __init__(self) -> None:
        self._actors: dict[str, _Actor] = {}

    def connect(self, address: str, namespace: str, ships_agent: bool) -> None:
        modules = [importlib.import_module(name) for name in _AGENT_NEEDS if ships_agent]
        environment = {"py_modules": modules} if modules else None
        ray.init(address, namespace=namespace, runtime_env=environment, log_to_driver=False)

    def _actor_class(self, needs: dict[str, Any], **more: object) -> Any:
        stated = {name: value for name, value in needs.items() if value}
        return ray.remote(AgentActor).options(**stated, **more)

    def check(self, needs: dict[str, Any]) -> None:
        self._actor_class(needs)

    def launch(self, node: str, needs: dict[str, Any], *arguments: object) -> str:
        handle = self._actor_class(needs, name=node, lifetime="detached").remote(*arguments)
        self._actors[node] = _Actor(handle)
        return node

    def list(self, needs: dict[str, Any]) -> object:
        for name in set(map(str, ray.util.list_named_actors())) - self._actors.keys():
            try:
                self._actors[name] = _Actor(ray.get_actor(name))
            except ValueError:
                continue  # The actor has just died.
        live = [each for each in self._actors.values() if each.state != "ended"]
        for actor in live:
            actor.pending_status = actor.pending_status or actor.handle.look.remote()
        asked = [each.pending_status for each in live]
        ready = set(
            ray.wait(asked, num_returns=len(asked), timeout=_LOOK_SECONDS)[0] if asked else ()
        )
        for actor in live:
            if actor.pending_status in ready:
                actor.read_status()
        waiting = _why_waiting(needs) if any(each.state == "queued" for each in live) else ""
        return [(name, a.state, a.detail or waiting, name) for name, a in self._actors.items()]

    def stop(self, nodes: Any) -> None:
        for node in self._actors.keys() & set(nodes):
            actor = self._actors[node]
            actor.stopped_at = actor.stopped_at or time.monotonic()
            if (
                actor.state == "running"
                and time.monotonic() - actor.stopped_at < _KILL_AFTER_SECONDS
            ):
                actor.handle.stop.remote()
            else:
                ray.kill(self._actors.pop(node).handle)

    def account(self, node: str) -> str:
        return self._actors[node].output if node in self._actors else ""


def _why_waiting(needs: dict[str, Any]) -> str:
    names = {"CPU": needs["num_cpus"], "GPU": needs["num_gpus"], "memory": needs["memory"]}
    wanted = {name: amount for name, amount in (names | needs["resources"]).items() if amount}
    sizes = (node["Resources"] for node in ray.nodes() if node["Alive"])
    if any(all(size.get(name, 0) >= wanted[name] for name in wanted) for size in sizes):
        return f"its actor is waiting for {wanted}"
    return f"its actor is waiting for {wanted}, but no machine in the Ray cluster has that much"


def _end_with(server: int) -> None:
    """Exit when the server process exits.

    Waiting for stdin to close is not enough, because a call to a dead cluster can block for
    minutes, and nothing reads stdin meanwhile.
    """
    while os.getppid() == server:
        time.sleep(1)
    os._exit(0)


def main() -> None:
    threading.Thread(target=_end_with, args=(os.getppid(),), daemon=True).start()
    answers, driver = os.fdopen(os.dup(1), "w"), _Driver()
    os.dup2(2, 1)  # Send stdout to stderr, so that nothing Ray prints is taken for an answer.
    for line in sys.stdin:
        method, arguments = json.loads(line)
        try:
            answer = [None, getattr(driver, method)(*arguments)]
        except Exception as error:
            answer = [" ".join(str(error).split()) or repr(error), None]
        print(json.dumps(answer), file=answers, flush=True)


if __name__ == "__main__":
    main()
