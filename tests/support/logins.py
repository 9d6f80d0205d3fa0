"""Users who log in to the virtual machine, through PAM and logind as with ssh."""

import json
import os
import shlex
import shutil
import subprocess
import tempfile
from pathlib import Path

import psutil

from surefoot.client.api import Client
from surefoot.home import Home
from tests.support.harness import Result, is_alive, until

# The job says which process it is, and then waits. It exits with 0 on TERM, as many programs do.
HELD = "trap 'exit 0' TERM; echo $$ >> {record}; until [ -e {go} ]; do sleep 0.5; done"


def as_root(*command, check=True):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True)
    assert done.returncode == 0 or not check, done
    return done.stdout.strip()


def unit_of(pid):
    lines = Path(f"/proc/{pid}/cgroup").read_text().splitlines()
    path = next((line for line in lines if ":name=systemd:" in line), lines[-1])
    return [part for part in path.split("/") if part.endswith((".scope", ".service"))][-1]


class User:
    """An account with one session at a time. `user("run", ...)` runs `surefoot` in the session."""

    def __init__(self, name, local="cpus: 4"):
        self.name = name
        if name != "root":
            as_root("useradd", "--create-home", "--shell", "/bin/bash", name)
        # These files are how the test talks to the session and its jobs, so everyone may write.
        self.notes = Path(tempfile.mkdtemp(dir="/var/tmp"))
        self.notes.chmod(0o777)
        self.work, self.home = self.notes / "work", self.notes / "home"
        self.env = {"PATH": os.environ["PATH"], "SUREFOOT_HOME": str(self.home)}
        self._local = local
        self._shell = None

    def log_in(self):
        # pam_systemd registers no session for a caller that it takes for a background job.
        command = ["env", "XDG_SESSION_TYPE=tty", "runuser", "--login", self.name]
        self._shell = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
        )
        assert unit_of(self._ask("echo $$")).startswith("session-")
        self.session = self._ask("echo $XDG_SESSION_ID")
        if not self._ask(f"ls {shlex.quote(str(self.work))} >/dev/null 2>&1 && echo yes || echo"):
            self.use(self.work, self.home)
        return self

    def use(self, work, home):
        self.work, self.home, self.env["SUREFOOT_HOME"] = work, home, str(home)
        self._ask(f"mkdir -p -m 700 {shlex.join(map(str, (work, home)))}; echo")
        self.write(home / "config.yaml", f"local: {{{self._local}}}")

    def write(self, path, text):
        self.shell("sh", "-c", 'printf %s "$1" > "$0"', path, text)

    def log_out(self):
        self._shell.communicate()
        self._shell = None
        until(lambda: self.session_state() in ("closing", ""))

    def session_state(self):
        return as_root("loginctl", "show-session", "--value", "-pState", self.session, check=False)

    def _ask(self, line):
        print(line, file=self._shell.stdin, flush=True)
        return self._shell.stdout.readline().strip()

    def shell(self, *command, code=0, **env):
        settings = (f"{name}={value}" for name, value in (self.env | env).items())
        line = shlex.join(["env", f"--chdir={self.work}", *settings, *map(str, command)])
        status = self._ask(f"{line} </dev/null >{self.notes}/out 2>{self.notes}/err; echo $?")
        out, err = (self.notes / "out").read_bytes(), (self.notes / "err").read_text()
        result = Result(int(status), out, err)
        assert "Traceback" not in err, err
        assert code in (None, result.code), result
        return result

    def __call__(self, *arguments, **options):
        return self.shell("surefoot", *arguments, **options)

    @property
    def client(self):
        """Asks a running server from this process, because each command takes seconds here."""
        return Client(Home(str(self.home)), may_start=False)

    def job(self, address):
        (job,) = self.client.jobs(str(address))
        return job

    def findings(self):
        # Under emulation, a check that computes a lot can run out of time and so fail.
        report = json.loads(self("doctor", "--json", code=None).out)
        return {each["check"]: each for each in report["checks"]}

    def hold(self, *flags):
        """Submit a job that waits for `release`. Return the command's result and the job's pid."""
        before = len(self.held_pids())
        script = HELD.format(record=self.notes / "record", go=self.notes / "go")
        result = self("run", "--detach", *flags, "--shell", script)
        until(lambda: len(self.held_pids()) > before)
        return result, self.held_pids()[-1]

    def held_pids(self):
        record = self.notes / "record"
        return [int(pid) for pid in record.read_text().split()] if record.exists() else []

    def release(self):
        (self.notes / "go").touch()

    def reasons_once_released(self, batch):
        """Let the held job end, and return how each of its attempts ended."""
        self.release()
        if not self.client.server().running:
            self("wait", batch)
        self.client.wait(str(batch), 60)
        return [attempt.reason for attempt in self.job(batch).attempts]

    def exceed_memory(self, *flags):
        """Run a job that needs more than its memory, and return the evidence of its end."""
        self("run", "--memory", "32M", *flags, "--", "tail", "/dev/zero", code=1)
        (attempt,) = self.job("last").attempts
        assert attempt.reason == "out_of_memory", attempt
        return " ".join(attempt.evidence)

    def close(self):
        self.release()
        if os.path.exists(self.home / "server.sock") and (pid := self.client.stop_server().pid):
            until(lambda: not is_alive(pid))
        if self._shell:
            self.log_out()
        if self.name != "root":
            as_root("loginctl", "disable-linger", self.name)
            as_root("loginctl", "kill-user", "--signal=KILL", self.name, check=False)
        until(lambda: not any(map(is_alive, self.held_pids())))
        shutil.rmtree(self.notes, ignore_errors=True)


def command_lines():
    return [" ".join(each.info["cmdline"] or ()) for each in psutil.process_iter(["cmdline"])]
