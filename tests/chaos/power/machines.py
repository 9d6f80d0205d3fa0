"""The machines that lose power: a head with the home and the projects, and perhaps an agent."""

import subprocess
from contextlib import ExitStack, contextmanager
from itertools import count
from pathlib import Path

from tests.support.disks import Disk, SurefootOnDisk
from tests.support.harness import SUREFOOT
from tests.support.services import free_port


class Machines:
    """Alone, the head is a laptop: whichever command comes first after a boot starts the server."""

    def __init__(self, root, file_system, size_bytes, has_agent, unsynced):
        self._root = root
        self._pauses = count()
        self._agent_process = self._token = None
        self._address = f"127.0.0.1:{free_port()}"
        with ExitStack() as stack:
            stack.callback(self._reap_agent)
            self.head = stack.enter_context(Disk(root / "head", file_system, size_bytes))
            self.agent = None
            if has_agent:
                self.agent = stack.enter_context(Disk(root / "agent", file_system, size_bytes))
            self.sf = SurefootOnDisk(self.head)
            self.sf.env |= {
                "PYTHONPATH": str(Path(__file__).with_name("hook")),
                "CHAOS_PAUSE": str(root / "pause"),
                "CHAOS_UNSYNCED": unsynced,
            }
            self.start_services([self.head, self.agent])
            self._stack = stack.pop_all()

    def start_services(self, booted):
        if not self.agent:
            return
        if self.head in booted:
            self.sf("server", "run", "--listen", self._address, "--background")
        if self.agent in booted:
            self._start_agent()

    def _start_agent(self):
        self._reap_agent()
        self._token = self._token or self.sf("token", "create", "--role", "node").out.strip()
        own = {"SUREFOOT_TOKEN": self._token, "SUREFOOT_HOME": str(self.agent.path / "home")}
        flags = ["--server", f"http://{self._address}", "--name", "ash", "--cpus", "2"]
        with (self._root / "agent.log").open("ab") as log:
            self._agent_process = subprocess.Popen(
                [*self.agent.prefix, SUREFOOT, "agent", *flags, "--dir", self.agent.path / "node"],
                cwd=self.agent.path,
                env=self.sf.env | own,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )

    def _reap_agent(self):
        if self._agent_process:
            self._agent_process.wait(60)

    @contextmanager
    def pausing_sync(self, pattern, number):
        """Make a sync of a matching path wait. Give the file that appears when one does."""
        reply = self._root / f"paused-{next(self._pauses)}"
        (draft := self._root / "pause.draft").write_text(f"{number}\n{pattern}\n{reply}\n")
        request = draft.rename(self._root / "pause")
        try:
            yield reply
        finally:
            request.unlink()

    def save_server_log(self):
        """Move the server's log off its disk, where a cut would lose the last lines."""
        log = self.sf.home / "server.log"
        if log.exists():
            with log.open("rb+") as file, (self._root / "server.log").open("ab") as saved:
                saved.write(file.read().replace(b"\0", b""))
                file.truncate(0)

    def problems(self):
        if self._agent_process and self._agent_process.poll() is not None:
            yield f"the agent exited by itself, with {self._agent_process.returncode}"
        for log in (self._root / "server.log", self._root / "agent.log"):
            if log.exists() and b"Traceback" in log.read_bytes():
                yield f"{log} has a traceback"

    def close(self):
        with self._stack:
            self.save_server_log()
