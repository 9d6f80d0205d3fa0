"""Users who keep submitting work of every kind. Each job appends to a record of its own making."""

import json
import subprocess
import sys
import threading
import time
from functools import partial
from itertools import count
from typing import NamedTuple

from tests.chaos import caller
from tests.support.harness import SUREFOOT

_NOTE = 'echo {} $SUREFOOT_JOB $SUREFOOT_ATTEMPT_ID $SUREFOOT_NODE >> "$CHAOS/record"'


def _step(script, **keys):
    """It prints its attempt's id, and notes its start and its exit code."""
    start, end = _NOTE.format("start"), _NOTE.format("$code")
    body = f"{start}; echo $SUREFOOT_ATTEMPT_ID; code=0; ({script}) || code=$?; {end}; exit $code"
    return {"run": body, **keys}


KINDS = {
    "flood": {"main": _step(":", each={"range": "1-80"})},
    "strays": {"main": _step("setsid sleep 600 & sleep 0.{i}", each={"range": "1-9"})},
    "flaky": {"main": _step("[ $SUREFOOT_ATTEMPT -gt 1 ]", each={"range": "1-4"}, retries=1)},
    "doomed": {"main": _step("exit 7", each={"range": "1-3"})},
    "once": {"main": _step("sleep 0.3", each={"range": "1-6"}, on_lost="fail")},
    "cancelled": {"main": _step("sleep 600", each={"range": "1-2"})},
    "files": {  # A full disk may fail their own writes, hence the retries.
        "make": _step(
            "yes $SUREFOOT_ATTEMPT_ID | head -5000 > a/{i}; [ $(wc -l < a/{i}) = 5000 ]",
            each={"range": "1-4"},
            outputs=["a/{i}"],
            retries=50,
            retry_delay="0.5s",
        ),
        "gather": _step(
            "cat a/1 a/2 a/3 a/4 > all",
            inputs=["a/*"],
            outputs=["all"],
            retries=50,
            retry_delay="0.5s",
        ),
    },
}


class Acknowledged(NamedTuple):
    batch: str
    kind: str
    folder: object


class Users:
    def __init__(self, site, chance):
        self.acknowledged, self.complaints = [], []
        self._call_numbers = count()
        self._site, self._chance = site, chance
        self._numbers = count()
        self._enough = threading.Event()
        users = [self._work] * 4 + [partial(self._call, mode) for mode in caller.MODES]
        self._threads = [threading.Thread(target=each, daemon=True) for each in users]
        self._commands = set()
        self._is_closed = False
        for thread in self._threads:
            thread.start()

    def _run(self, folder, *words):
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        env = self._site.user_env | {"CHAOS_ROOT": str(self._site.root)}
        with subprocess.Popen(words, cwd=folder, env=env, text=True, **pipes) as command:
            self._commands.add(command)
            out, err = command.communicate()
            self._commands.remove(command)
        return command.returncode, out, err

    def _insist(self, folder, *arguments):
        """Run a command again for as long as it says that the server is unavailable."""
        while not self._is_closed:
            code, out, err = self._run(folder, SUREFOOT, *arguments)
            is_verdict = code == 1 and arguments[0] == "wait" and out
            if "Traceback" in err or not (code in (0, 3) or is_verdict):
                self.complaints.append(f"{arguments} exited with {code}: {err}")
            if code != 3:
                return out.strip()
            time.sleep(0.2)
        raise SystemExit

    def _work(self):
        while not self._enough.is_set():
            number = next(self._numbers)
            kind = list(KINDS)[number % len(KINDS)]
            (folder := self._site.root / f"work/{number}").mkdir(parents=True)
            env = {"CHAOS": str(self._site.root), "NUMBER": str(number)}
            steps = {name: {**keys, "env": env} for name, keys in KINDS[kind].items()}
            (folder / "w.json").write_text(json.dumps({"steps": steps}))
            batch = self._insist(folder, "run", "w.json", "--detach", "--key", str(number))
            self.acknowledged.append(Acknowledged(batch, kind, folder))
            if kind == "cancelled":
                time.sleep(self._chance.uniform(0, 1))
                self._insist(folder, "cancel", batch)
            self._insist(folder, "wait", batch, "--json")

    def _call(self, mode):
        while not self._enough.is_set() and not self._is_closed:
            number = next(self._call_numbers)
            (folder := self._site.root / f"calls/{number}").mkdir(parents=True)
            # With -P, this directory's site.py does not hide the standard library's.
            code, out, err = self._run(
                folder, sys.executable, "-P", caller.__file__, mode, str(number)
            )
            if code or "Traceback" in err:
                self.complaints.append(f"caller {number} exited with {code}: {err}")
            if not code:
                (folder / "report.json").write_text(out)
                self.acknowledged.append(Acknowledged(json.loads(out)["batch"], mode, folder))

    def have_tried_everything(self):
        kinds = {each.kind for each in self.acknowledged}
        return self.complaints or kinds >= {*KINDS, *caller.MODES}

    def are_done(self):
        self._enough.set()
        return not any(thread.is_alive() for thread in self._threads)

    def close(self):
        self._is_closed = True
        for command in list(self._commands):
            command.kill()
