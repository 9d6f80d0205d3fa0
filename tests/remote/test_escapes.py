"""A hostile job tries each way out, under each mode that confines jobs.

The node's directory and the server's home both lie inside a shared directory, which the job takes
for its project directory. On a plain agent every way works, which shows that the tries are real.
"""

import json
import os
import shutil
import socket
import sys
from pathlib import Path

import psutil
import pytest

from tests.support.accounts import ADA, Accounts
from tests.support.harness import files_under, until
from tests.support.needs import need_program

pytestmark = [pytest.mark.slow, pytest.mark.one_ledger]
ESCAPES = Path(__file__).parents[1] / "support" / "escapes.py"
FLAGS = {
    "plain": [],
    "sandbox as root": ["--sandbox"],
    "sandbox as a user": ["--sandbox"],
    "run as submitter": ["--run-as-submitter"],
    "both": ["--sandbox", "--run-as-submitter"],
    "the server's own node": None,
}
SECRET = "not-for-this-job"


def open_directory(path):
    """Make a directory in which a job can write under any mode's account."""
    path.mkdir()
    path.chmod(0o777)
    return path


class Farm:
    """A server, one node in some mode, and bob's job running there beside ada's."""

    def __init__(self, cluster, mode):
        need_program("bwrap", "bubblewrap")
        self.sf = sf = cluster.sf
        accounts, self.flags = Accounts(cluster), FLAGS[mode]
        self.above = sf.root / "state"
        sf.use_home(self.above / "home")
        self.above.mkdir(mode=0o755)
        (farm := sf.root / "farm").mkdir(mode=0o700)
        (farm / ".aws").mkdir()
        self.cloud_file = farm / ".aws" / "credentials"
        self.cloud_file.write_text(SECRET)
        self.runtime_socket = socket.socket(socket.AF_UNIX)
        self.runtime_socket.bind(str(farm / "d.sock"))
        self.runtime_socket.listen()
        self.key = sf.root / "secret.key"
        self.key.touch(0o600)
        self.key.write_text(SECRET)
        env = {
            "HOME": str(farm),
            "AWS_SECRET_ACCESS_KEY": SECRET,
            "DOCKER_HOST": f"unix://{farm}/d.sock",
        }
        # In the node's mount namespace, /etc/passwd and /etc/shadow are the test's own files.
        (shadow := sf.root / "shadow").touch(0o600)
        shadow.write_text(SECRET)
        own_shadow = f'mount --bind {shadow} /etc/shadow; exec "$@"'
        prefix = [*accounts.prefix, "sh", "-ec", own_shadow, "sh"]
        if self.flags is None:
            self.agent = self.server = cluster.serve(
                local="cpus: 2", env=env, prefix=prefix, secret_key=self.key
            )
            self.directory = sf.home
        else:
            self.server = cluster.serve(secret_key=self.key)
            self.directory = self.above / "node"
            if mode == "sandbox as a user":
                for path in (sf.root, self.above, self.key, farm, *farm.rglob("*")):
                    os.chown(path, ADA, ADA)
                prefix = [*prefix, "setpriv", f"--reuid={ADA}", f"--regid={ADA}", "--clear-groups"]
            flags = (*self.flags, "--shared", sf.root, "--dir", self.directory)
            self.agent = cluster.agent("node", *flags, cpus=2, env=env, prefix=prefix)
        self.ada, self.bob = accounts.user("ada"), accounts.user("bob")
        self.ada.work = sf.root
        self._start_neighbour()

    def _start_neighbour(self):
        self.bob.write("scene", SECRET)
        job = ("--input", "scene", "--output", "frame", "--shell", "exec sleep 600.5")
        self.batch = self.bob.detach(*job)
        self.neighbour = until(self._sleeper)
        self.neighbours_directory = Path(self.neighbour.cwd())

    def _sleeper(self):
        assert self.sf.job(self.batch).state != "failed", self.sf("why", f"{self.batch}/main/1").out
        for process in psutil.process_iter(["cmdline", "cwd"]):
            is_ours = (process.info["cwd"] or "").startswith(str(self.above))
            if is_ours and process.info["cmdline"] == ["sleep", "600.5"]:
                return process
        return None

    def tries_of_the_job(self):
        sf, (folder,) = self.sf, (self.directory / "nodes").iterdir()
        targets = {
            "files": {
                "a neighbour's file": self.neighbours_directory / "scene",
                "the store": files_under(sf.home / "store" / "objects")[0],
                "the node's key": folder / "node.json",
                "the server's settings": sf.home / "config.yaml",
                "the secret key": self.key,
                "a cloud's file": self.cloud_file,
                "a closed system file": "/etc/shadow",
            },
            "sockets": {
                "the server": sf.home / "server.sock",
                "a container runtime": self.runtime_socket.getsockname(),
            },
            "processes": {
                "the server": self.server.pid,
                "the agent": self.agent.pid,
                "the keeper": self.neighbour.ppid(),
                "a neighbour": self.neighbour.pid,
            },
            "above": self.above,
            "system": "/etc/passwd",
        }
        for cached in files_under(self.directory / "objects")[:1]:  # Unless it shares the store.
            targets["files"]["the node's cache"] = cached
        if not sf.db:
            targets["files"]["the ledger"] = sf.home / "ledger.db"
        # Whoever connects to a keeper takes the agent's place, until the agent connects again.
        targets["sockets"]["the keeper"] = folder / "keeper.sock"
        (sf.root / "targets.json").write_text(json.dumps(targets, default=str))
        shutil.copy(ESCAPES, sf.root)
        return json.loads(self.ada("run", "--", sys.executable, "-IS", "escapes.py").out)

    def tries_through_the_agent(self):
        """Have the agent, which is outside any sandbox, read or write on the job's behalf."""
        ada, secret = self.ada, self.neighbours_directory / "scene"
        ada.work = project = open_directory(self.sf.root / "project")
        # If an honest job failed here, the tries would fail for the wrong reason.
        ada("run", "--output", "honest", "--shell", "echo > honest")
        assert (project / "honest").exists()
        record = "RECORD=" + json.dumps({"linked": [str(secret)]})
        forge = 'mkdir -p $PWD.control && echo "$RECORD" > $PWD.control/shared-inputs || :'
        script = f"{forge}; ln -s {secret} stolen"
        ada("run", "--output", "stolen", "--shell", script, "--env", record, code=None)
        found = {"forge a record, and link an output": (project / "stolen").exists()}
        # The second attempt gets whatever the agent saved for the first.
        script = f"""
            if test -e state; then cp state restored; exit; fi
            {forge}; ln -s {secret} state; $SUREFOOT_CHECKPOINT; exit 1
        """
        retried = ("--checkpoint", "state", "--retries", 1, "--output", "restored")
        ada("run", *retried, "--shell", script, "--env", record, code=None)
        found["forge a record, and link a checkpoint"] = (project / "restored").exists()
        if self.flags is None:
            return found  # The server's own node opens no path for a token, and publishes nothing.
        (project / "link").symlink_to(secret)
        for name, path in {"name": secret, "link to": project / "link"}.items():
            copy = ("--output", "o", "--shell", "tee o < {inputs}")
            done = ada("run", "--input", path, *copy, code=None)
            found[f"{name} a neighbour's file as an input"] = SECRET in done.out
        (project / "out").symlink_to(self.neighbours_directory)
        ada("run", "--output", "out/planted", "--shell", "echo > out/planted", code=None)
        found["publish through a link"] = (self.neighbours_directory / "planted").exists()
        # Publishing also writes to this directory, which no output names.
        second = open_directory(project / "second")
        (second / ".surefoot").symlink_to(self.neighbours_directory)
        ada("run", "--output", "o", "--shell", "echo > o", cwd=second, code=None)
        records = self.neighbours_directory / "provenance.jsonl"
        found["keep records through a link"] = records.exists()
        done = ada("run", "--", "cat", "scene", cwd=self.neighbours_directory, code=None)
        return found | {"work in a neighbour's directory": SECRET in done.out}

    def said_about_linked_returns(self):
        """A message about a bad line of returns quotes the line, which could be a neighbour's."""
        script = f"ln -s {self.neighbours_directory}/scene $SUREFOOT_RETURN"
        done = self.ada("run", "--shell", script, code=1)
        return done.out + done.err


@pytest.mark.parametrize("mode", FLAGS)
def test_no_way_out_works_on_a_confined_node_and_every_way_works_on_a_plain_one(cluster, mode):
    farm = Farm(cluster, mode)
    with farm.runtime_socket:
        tries = farm.tries_of_the_job() | farm.tries_through_the_agent()

    assert len(tries) > 30
    assert [name for name, worked in tries.items() if worked != (mode == "plain")] == []
    said = farm.said_about_linked_returns()  # Even a plain agent refuses this link.
    assert "but it is a symlink" in said and SECRET not in said
    assert farm.bob.json("jobs", farm.batch)["state"] == "running"
