"""The machines on which chaos runs: servers, a database, agents, their links and small disks."""

import os
import signal
import subprocess
import time
from collections import defaultdict
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from typing import NamedTuple

import psutil

from tests.support.cluster import Cable
from tests.support.harness import SUREFOOT, is_alive, until
from tests.support.needs import need_namespaces
from tests.support.services import Postgres, free_port

LOST_AFTER_SECONDS = 8
AGENTS = ("ash", "birch")


class Worker(NamedTuple):
    """A process that runs function calls, or that forks the processes that do."""

    process: psutil.Process
    node: str
    role: str
    is_busy: bool


class Service:
    """A process that is started again when it ends, as systemd would do."""

    def __init__(self, site, name, arguments, env):
        self.name, self.process, self.is_held_down = name, None, False
        self.log = site.root / f"{name}.log"
        self._command = [*site.enter, SUREFOOT, *map(str, arguments)]
        self._env = site.env | env

    def keep_up(self):
        """Give its exit status, if it has ended by itself."""
        code = self.process and self.process.poll()
        if self.is_held_down or (self.process and code is None):
            return None
        with self.log.open("ab") as log:
            self.process = subprocess.Popen(
                self._command, env=self._env, stdin=subprocess.DEVNULL, stdout=log, stderr=log
            )
        return code

    def stop(self, how):
        if self.process:
            self.process.send_signal(how)
            self.process.wait(60)
        self.process = None


class Site:
    """On SQLite, one server with a node of its own. On PostgreSQL, a leader and a standby."""

    def __init__(self, root, ledger):
        need_namespaces()
        self.root, self._stack = root, ExitStack()
        self.env = {k: v for k, v in os.environ.items() if not k.startswith("SUREFOOT")}
        self.postgres = None
        self.servers, self.agents, self.cables = {}, {}, defaultdict(list)
        self.disks = ("servers", *AGENTS)
        try:
            self._mount_disks()
            self._start(ledger)
        except BaseException:
            self.close()
            raise

    def _mount_disks(self):
        for name in self.disks:
            (self.root / name).mkdir()
        script = 'for each; do mount -t tmpfs -o size=96m tmpfs "$each"; done; echo; exec cat'
        command = ["unshare", "--map-root-user", "--mount", "sh", "-ec", script, "sh", *self.disks]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        holder = self._stack.enter_context(subprocess.Popen(command, cwd=self.root, **pipes))
        holder.stdout.readline()
        self.inside = Path(f"/proc/{holder.pid}/root{self.root}")
        self.enter = ["nsenter", f"-t{holder.pid}", "--user", "--mount", "--preserve-credentials"]

    def _start(self, ledger):
        config = f"node_lost_after: {LOST_AFTER_SECONDS}s\nstore: {self.root}/servers/store\n"
        if ledger == "postgresql":
            self.postgres = self._stack.enter_context(closing(Postgres(is_durable=True)))
            config += f"db: {self.postgres.new_database()}\nleader_lease: 2s\n"
        config += f"local: {{cpus: {0 if self.postgres else 2}}}\n"
        ports = {name: free_port() for name in ("oak", "elm")[: 1 + bool(self.postgres)]}
        for name, port in ports.items():
            (home := self.inside / "servers" / name).mkdir(0o700)
            (home / "config.yaml").write_text(config)
            own = {"SUREFOOT_HOME": str(self.root / "servers" / name)}
            arguments = ("server", "run", "--listen", f"127.0.0.1:{port}")
            self.servers[name] = Service(self, name, arguments, own)
        self.servers["oak"].keep_up()
        until((self.inside / "servers/oak/server.sock").exists)
        self.user_env = self.env | {
            "SUREFOOT_HOME": str(self.root / "user"),
            "SUREFOOT_SERVER": ",".join(f"http://127.0.0.1:{port}" for port in ports.values()),
            "SUREFOOT_TOKEN": self._token("admin"),
        }
        for name in AGENTS:
            for port in ports.values():
                self.cables[name].append(self._stack.enter_context(closing(Cable(port))))
            urls = ",".join(cable.url for cable in self.cables[name])
            arguments = ("agent", "--server", urls, "--name", name, "--cpus", 3)
            own = {"SUREFOOT_TOKEN": self._token("node"), "SUREFOOT_HOME": str(self.root / name)}
            self.agents[name] = Service(self, name, (*arguments, "--dir", self.root / name), own)

    def _token(self, role):
        command = [*self.enter, SUREFOOT, "token", "create", "--role", role]
        env = self.env | {"SUREFOOT_HOME": str(self.root / "servers/oak")}
        return subprocess.run(command, env=env, capture_output=True, text=True).stdout.strip()

    @property
    def services(self):
        return [*self.servers.values(), *self.agents.values()]

    def keepers(self):
        """Give each one's pid, by the id of its node."""
        found = {}
        for path in (*self.inside.glob("*/nodes/*"), *self.inside.glob("servers/*/nodes/*")):
            with suppress(OSError, ValueError, psutil.Error):
                pid = int((path / "keeper.pid").read_text())
                if any(word.endswith(path.name) for word in psutil.Process(pid).cmdline()):
                    found[path.name] = pid
        return found

    def kill_keepers(self):
        for pid in self.keepers().values():
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)

    def workers(self):
        """List the workers of the keepers that are alive, and their forks."""
        found = []
        for node, pid in self.keepers().items():
            for child in _children(pid):
                with suppress(psutil.Error, OSError):
                    mode = child.environ().get("CHAOS_MODE")
                    if mode == "reused":
                        found.append(Worker(child, node, "reused worker", self._is_busy(child)))
                    elif mode == "forked":
                        forks = [
                            Worker(fork, node, "fork", self._is_busy(fork))
                            for fork in _children(child.pid)
                        ]
                        is_busy = any(fork.is_busy for fork in forks)
                        found += [*forks, Worker(child, node, "fork's parent", is_busy)]
        return found

    def _is_busy(self, process):
        return any(file.path == f"{self.root}/busy" for file in process.open_files())

    def fill(self, disk):
        with suppress(OSError), (self.inside / disk / "filler").open("wb", buffering=0) as file:
            while True:
                file.write(bytes(1 << 20))

    def empty(self, disk):
        (self.inside / disk / "filler").unlink(missing_ok=True)

    def job_processes(self):
        """Every process that a job of this site has started, wherever it has gone."""
        found = []
        for process in psutil.process_iter():
            with suppress(psutil.Error):
                if process.environ().get("CHAOS") == str(self.root) and is_alive(process.pid):
                    found.append(process)
        return found

    def close(self):
        with self._stack:
            for service in self.services:
                service.stop(signal.SIGKILL)
            if self.services:
                self.kill_keepers()
            for process in self.job_processes():
                with suppress(psutil.Error):
                    process.kill()


def _children(pid):
    with suppress(psutil.Error):
        return psutil.Process(pid).children()
    return []


class Silence:
    """Judges from the cables alone when a machine was really lost to a server that could listen."""

    def __init__(self, site):
        self.lost_at = defaultdict(list)
        self._site = site
        self._carried = dict.fromkeys(AGENTS, 0)
        self._seconds = dict.fromkeys(AGENTS, 0.0)
        self._last = time.monotonic()

    def look(self, can_listen):
        before, self._last = self._last, time.monotonic()
        for name, cables in self._site.cables.items():
            if (carried := sum(cable.carried_on_links for cable in cables)) != self._carried[name]:
                self._carried[name], self._seconds[name] = carried, 0.0
            elif can_listen:
                self._seconds[name] += self._last - before
            if self._seconds[name] > 0.75 * LOST_AFTER_SECONDS:
                self.lost_at[name].append(time.time())
