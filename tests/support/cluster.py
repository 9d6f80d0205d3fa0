"""A server that listens, real agents, and links between them that a test can cut."""

import copy
import http.client
import os
import signal
import socket
import threading
from contextlib import closing, suppress

import psutil

from surefoot.errors import SurefootError
from tests.support.harness import is_alive, until
from tests.support.services import free_port


class Cable:
    """Carries TCP to a port. Cut, it swallows everything in silence, as a dead link does."""

    def __init__(self, to_port):
        self._listener = socket.create_server(("127.0.0.1", free_port()))
        self.url = f"http://127.0.0.1:{self._listener.getsockname()[1]}"
        self.carried = self.carried_on_links = 0
        self.reset_every = None
        """Bytes, after which each connection is broken."""
        self._to_port = to_port
        self._generation = object()
        self._sockets = []
        threading.Thread(target=self._accept, daemon=True).start()

    def cut(self):
        self._generation = None

    def mend(self):
        self._generation = object()

    def _accept(self):
        with suppress(OSError):
            while True:
                near, _ = self._listener.accept()
                self._sockets.append(near)
                if generation := self._generation:
                    try:
                        far = socket.create_connection(("127.0.0.1", self._to_port))
                    except OSError:
                        near.close()
                        continue
                    self._sockets.append(far)
                    for ends in ((near, far), (far, near)):
                        threading.Thread(
                            target=self._carry, args=(*ends, generation), daemon=True
                        ).start()

    def _carry(self, source, sink, generation):
        carried, is_link = 0, False
        with suppress(OSError):
            while (data := source.recv(1 << 16)) and generation is self._generation:
                sink.sendall(data)
                self.carried_on_links += len(data) * is_link
                is_link |= data.startswith(b"GET /v1/link")
                self.carried += len(data)
                if self.reset_every and (carried := carried + len(data)) > self.reset_every:
                    break
        if generation is not self._generation:
            return
        for end in (source, sink):
            with suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)
            end.close()

    def reset(self):
        while self._sockets:
            with self._sockets.pop() as each, suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)

    def close(self):
        self._sockets.append(self._listener)
        self.reset()


class Cluster:
    def __init__(self, sf):
        self.sf = sf
        self.port = free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self.server = None
        self._processes = []
        self._cables = []
        self._tokens = {}

    def spawn(self, log, *arguments, env, prefix=()):
        machine = copy.copy(self.sf)
        machine.prefix = list(prefix)
        with (self.sf.root / f"{log}.log").open("ab") as file:
            process = machine.spawn(*arguments, env=env, stdout=file, stderr=file, cwd=self.sf.root)
        self._processes.append(process)
        return process

    def serve(self, *flags, local="cpus: 0", host="127.0.0.1", env=None, prefix=(), **settings):
        self.sf.configure(local, **settings)
        listen = ("--listen", f"{host}:{self.port}")
        env = self.sf.env | (env or {})
        self.server = self.spawn("server", "server", "run", *listen, *flags, env=env, prefix=prefix)
        until(lambda: self._is_up(self.sf, self.server))
        return self.server

    def standby(self, name, *flags, env=None):
        """Another server, with a home of its own and the same configuration."""
        other = copy.copy(self.sf)
        other.env = self.sf.env | (env or {})
        other.use_home(self.sf.root / name)
        other.home.mkdir(exist_ok=True)
        (other.home / "config.yaml").write_text((self.sf.home / "config.yaml").read_text())
        other.process = self.spawn(name, "server", "run", *flags, env=other.env)
        until(lambda: self._is_up(other, other.process))
        return other

    def _is_up(self, sf, process):
        assert process.poll() is None, self.logs()
        with suppress(SurefootError):
            return sf.client.server().pid == process.pid

    def token(self, role="node", *flags):
        if (role, *flags) not in self._tokens:
            self._tokens[role, *flags] = self.sf(
                "token", "create", "--role", role, *flags
            ).out.strip()
        return self._tokens[role, *flags]

    def ask(self, method, path, token=None, body=b"", key=None):
        with closing(http.client.HTTPConnection("127.0.0.1", self.port)) as connection:
            headers = {"User-Agent": "tests"}
            headers |= {"Authorization": f"Bearer {token}"} if token else {}
            headers |= {"Idempotency-Key": key} if key else {}
            connection.request(method, path, body, headers)
            reply = connection.getresponse()
            return reply.status, reply.read()

    def cable(self):
        self._cables.append(cable := Cable(self.port))
        return cable

    def agent(self, name, *flags, url=None, token=None, cpus=1, wait=True, env=None, prefix=()):
        variables = self.sf.env | {"SUREFOOT_TOKEN": token or self.token(), **(env or {})}
        own = ("--dir", self.sf.root / name, "--name", name, "--cpus", cpus)
        process = self.spawn(
            name, "agent", "--server", url or self.url, *own, *flags, env=variables, prefix=prefix
        )
        if wait:
            until(lambda: self.state_of(name) == "ready" or process.poll() is not None)
            assert process.poll() is None, self.logs()
        return process

    def state_of(self, name):
        nodes = [node for node in self.sf.client.nodes(True) if node.name == name]
        return max(nodes, key=lambda node: node.started_at).state if nodes else None

    def user(self, url=None, name=None):
        """Somebody on another machine."""
        user = copy.copy(self.sf)
        user.env = self.sf.env | {
            "SUREFOOT_HOME": str(self.sf.root / (name or "user")),
            "SUREFOOT_SERVER": url or self.url,
            "SUREFOOT_TOKEN": self.token("user", *(("--user", name) if name else ())),
        }
        return user

    def keepers(self, name=""):
        found = []
        for process in psutil.process_iter():
            with suppress(psutil.Error):
                words = process.cmdline()
                if any(
                    word.startswith(f"{self.sf.root}/{name}") and "/nodes/" in word
                    for word in words
                ):
                    found.append(process.pid)
        return found

    def logs(self):
        return "".join(f"== {p.name}\n{p.read_text()}" for p in sorted(self.sf.root.glob("*.log")))

    def close(self):
        try:
            if self.sf.client.server().running and not self.sf.client.server().standby:
                problems = self.sf.client.audit().problems
                assert not problems, problems
        finally:
            for process in reversed(self._processes):
                process.kill()
                process.wait()
            for keeper in self.keepers():
                with suppress(ProcessLookupError):
                    os.kill(keeper, signal.SIGTERM)
                until(lambda keeper=keeper: not is_alive(keeper))
            for cable in self._cables:
                cable.close()
        assert "Traceback" not in self.logs(), self.logs()
