"""Random files and random edits by a user, held against the same commands run by hand.

The oracle is a plain directory and bash. After each run the project's outputs must equal its
outputs, and everything that the user wrote into an output must still be somewhere in the project.
"""

import hashlib
import itertools
import json
import os
import random
import re
import shutil
import stat
import subprocess
import time
from contextlib import suppress

import pytest

from tests.support.harness import until

pytestmark = [pytest.mark.one_ledger, pytest.mark.timeout(300)]
KIB, MIB = 1 << 10, 1 << 20
MAX_COPY = 2 * MIB
# Digests are remembered from 64 KiB, inputs are snapshotted up to 1 MiB and copied up to max_copy.
SIZES = (0, 9, 64 * KIB - 1, 64 * KIB, 64 * KIB + 1, MIB, MIB + 1, MAX_COPY, MAX_COPY + 1)
FILE_MODES, DIRECTORY_MODES = (0o644, 0o600, 0o755, 0o444), (0o755, 0o750, 0o700)
SOURCES = ("src/1", "src/2", "src/3", "src/deep/er/4")

# Modes other than the executable bit are in no cache key, so no command's output depends on them.
TAR = "tar --sort=name --mtime=@0 --owner=0 --group=0 --mode=go=,u+rw -c"
STEPS = {
    "head": {
        "each": {"range": "1-{count}"},
        "inputs": ["src/{i}"],
        "outputs": ["parts/{i}"],
        "run": "tr a-f A-F < src/{i} > parts/{i}; chmod {mode} parts/{i}",
    },
    "tree": {
        "inputs": ["src/"],
        "outputs": ["tree/"],
        "run": "mkdir -p tree/sub tree/empty; n=0; for f in $(find src -type f | sort); do "
        "cat $f > tree/sub/{salt}$((++n)); done; cat src/1 > tree/first; "
        "chmod {mode} tree/first; chmod {directory_mode} tree tree/sub",
    },
    "pack": {
        "inputs": ["parts/", "tree/"],
        "outputs": ["packed.tar", "listing"],
        "run": f"{TAR} parts tree > packed.tar; "
        "find parts tree -type f -printf '%p %s\\n' | sort > listing",
    },
}
HOLD = "touch $WORK/began; until [ -e $WORK/go ]; do sleep 0.01; done; "


def snapshot(folder, names):
    paths = [path for name in names for path in (folder / name, *(folder / name).rglob("*"))]
    return {
        str(path.relative_to(folder)): (
            stat.filemode(path.lstat().st_mode),
            path.is_file() and hashlib.sha256(path.read_bytes()).hexdigest(),
        )
        for path in paths
    }


class User:
    def __init__(self, sf, seed):
        self.sf, self.random = sf, random.Random(seed)
        self.project = sf.work / "project"
        self.params = {"count": "3", "salt": "a", "mode": "644", "directory_mode": "755"}
        self.written = set()
        """What the user has put among the outputs, and has not deleted."""
        self.own_parts = {}
        self.story = []
        self._numbers = itertools.count()
        for source in SOURCES:
            self.replace_source(source)
        steps = {name: step | {"run": HOLD + step["run"]} for name, step in STEPS.items()}
        workflow = {"params": self.params, "defaults": {"max_copy": "2M"}, "steps": steps}
        (self.project / "w.yaml").write_text(json.dumps(workflow))

    def do(self, *choices):
        edit = self.random.choice(choices)
        self.story.append(edit.__name__)
        edit()

    def replace_source(self, name=None):
        path = self.project / (name or self.random.choice((*SOURCES, "src/deep/new")))
        path.parent.mkdir(parents=True, exist_ok=True)
        path.unlink(missing_ok=True)
        path.write_bytes(self.random.randbytes(self.random.choice(SIZES)))
        path.chmod(self.random.choice(FILE_MODES))

    def change_one_byte_and_keep_the_date(self):
        path = self.project / self.random.choice(SOURCES)
        before = path.stat()
        path.chmod(0o600)
        with path.open("r+b") as file:
            first = file.read(1)
            file.seek(0)
            file.write(bytes(byte ^ 0x80 for byte in first))
        path.chmod(stat.S_IMODE(before.st_mode))
        os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))

    def chmod_source(self):
        (self.project / self.random.choice(SOURCES)).chmod(self.random.choice(FILE_MODES))

    def change_parameter(self):
        self.params |= self.random.choice(
            [
                {"count": self.random.choice("123")},
                {"salt": self.random.choice("abc")},
                {"mode": f"{self.random.choice(FILE_MODES):o}"},
                {"directory_mode": f"{self.random.choice(DIRECTORY_MODES):o}"},
            ]
        )

    def _new_text(self):
        self.written.add(text := f"<mine {next(self._numbers)}>".encode())
        return text

    def _some_output(self):
        names = ("packed.tar", "listing", "parts/1", "tree/first")
        return self.project / self.random.choice(names)

    def append_to_output(self):
        with suppress(FileNotFoundError, PermissionError):
            descriptor = os.open(self._some_output(), os.O_WRONLY | os.O_APPEND)
            os.write(descriptor, self._new_text())
            os.close(descriptor)

    def add_to_output_directory(self):
        with suppress(FileNotFoundError):
            path = self.project / f"tree/sub/note{next(self._numbers)}"
            with path.open("xb") as file:
                file.write(self._new_text())

    def keep_a_copy_in_output_directory(self):
        with suppress(FileNotFoundError):
            name = f"kept{next(self._numbers)}"
            shutil.copyfile(self.project / "tree/first", self.project / "tree" / name)
            self.written.add(name)

    def add_own_file_among_outputs(self):
        (self.project / "parts").mkdir(exist_ok=True)
        self.own_parts[name := f"own{next(self._numbers)}"] = self._new_text()
        (self.project / "parts" / name).write_bytes(self.own_parts[name])

    def delete_output(self):
        with suppress(FileNotFoundError):
            data = (path := self._some_output()).read_bytes()
            self.written = {
                each for each in self.written if not isinstance(each, bytes) or each not in data
            }
            path.unlink()

    def gc(self):
        flags = [("--older-than", 0), ("--max-store", "1B"), ("--intermediates",)]
        self.sf("gc", *self.random.choice(flags))

    def move_project(self):
        self.project = self.project.rename(self.sf.work / f"moved{next(self._numbers)}")

    def by_hand(self):
        folder = self.sf.work / "by-hand"
        shutil.rmtree(folder, ignore_errors=True)
        shutil.copytree(self.project / "src", folder / "src")
        (folder / "parts").mkdir()
        for name, data in self.own_parts.items():
            (folder / "parts" / name).write_bytes(data)
        numbers = range(1, int(self.params["count"]) + 1)
        jobs = [("head", i) for i in numbers] + [("tree", 0), ("pack", 0)]
        script = "\n".join(STEPS[name]["run"].format(i=i, **self.params) for name, i in jobs)
        subprocess.run(["bash", "-ec", script], cwd=folder, check=True)
        names = [*(f"parts/{i}" for i in numbers), "tree", "packed.tar", "listing"]
        return names, snapshot(folder, names)

    def start(self):
        flags = (word for pair in self.params.items() for word in ("-p", "=".join(pair)))
        return self.sf.spawn("run", "w.yaml", *flags, cwd=self.project)

    def run_while_editing(self):
        """Change inputs while a job runs, and then outputs until they have all been published."""
        sf, (names, expected) = self.sf, self.by_hand()
        for name in ("began", "go"):
            (sf.work / name).unlink(missing_ok=True)
        run = self.start()
        until(lambda: (sf.work / "began").exists() or run.poll() is not None)
        self.do(self.change_one_byte_and_keep_the_date, self.replace_source, self.append_to_output)
        sources = snapshot(self.project, ["src"])
        sf.touch()
        while run.poll() is None:
            self.add_to_output_directory()
            time.sleep(self.random.random() / 50)  # This spreads the edits, and waits for nothing.
        if sf.finish(run, code=None).code == 0:
            # The batch is that of the files as they were submitted. The user does not edit this.
            assert snapshot(self.project, names[1:-3]).items() <= expected.items(), self.story
        else:
            reasons = {job.reason for job in sf.jobs() if job.state == "failed"}
            assert reasons == {"input_changed"}, self.story
        assert snapshot(self.project, ["src"]) == sources, self.story

    def run_and_compare(self):
        sources, (names, expected) = snapshot(self.project, ["src"]), self.by_hand()
        self.sf.touch()
        self.sf.finish(self.start())
        # An intermediate that gc has dropped and the user has deleted is not made again.
        present = [name for name in names if (self.project / name).exists()]
        found = snapshot(self.project, present)
        lacking = expected.keys() - found.keys()
        assert found.items() <= expected.items(), self.story
        assert not lacking or ("gc" in self.story and lacking.isdisjoint(names[-2:])), self.story
        assert snapshot(self.project, ["src"]) == sources, self.story

    def check_that_nothing_is_lost(self):
        files = [path for path in self.project.rglob("*") if path.is_file()]
        found = {path.name for path in files}
        for path in files:
            if path.name != "packed.tar" or ".surefoot" in path.parts:
                found.update(re.findall(rb"<mine \d+>", path.read_bytes()))
        assert self.written - found == set(), self.story


@pytest.mark.parametrize(
    "seed", [0, *(pytest.param(n, marks=pytest.mark.slow) for n in range(1, 5))]
)
def test_outputs_equal_those_made_by_hand_and_nothing_of_the_users_is_lost(sf, seed):
    user = User(sf, seed)
    user.run_and_compare()
    for _ in range(5):
        for _ in range(3):
            user.do(
                user.replace_source,
                user.change_one_byte_and_keep_the_date,
                user.chmod_source,
                user.change_parameter,
                user.change_parameter,
                user.append_to_output,
                user.add_to_output_directory,
                user.keep_a_copy_in_output_directory,
                user.add_own_file_among_outputs,
                user.delete_output,
                user.gc,
                user.move_project,
            )
        if user.random.random() < 0.5:
            user.story.append("run_while_editing")
            user.run_while_editing()
        user.run_and_compare()
        user.check_that_nothing_is_lost()
