"""A user who runs one workflow again and again, and works in its output directories meanwhile.

The user syncs each file that they write, and remembers all that Surefoot has told them. The oracle
holds the disk and the ledger against those memories.
"""

import json
import os
import shutil
from contextlib import suppress
from dataclasses import dataclass, field
from hashlib import sha256

from surefoot.errors import Unavailable
from tests.chaos.power import workflow


@dataclass
class Submission:
    key: str
    seed: int
    expected: dict[str, dict[str, str]]
    """The contents of each output, when the commands are run by hand."""
    before: dict[str, dict[str, str]]
    """The contents of each output just before this was submitted."""
    must_be_cached: bool
    batch: str | None = None
    exit_code: int | None = None
    """That of `wait`, once it has returned."""
    jobs_shown: dict[str, object] = field(default_factory=dict)
    """The jobs that have been shown as succeeded, as they were first shown."""
    added_meanwhile: set[str] = field(default_factory=set)


class User:
    def __init__(self, name, sf, scratch, sizes_bytes, has_agent, chance):
        self.name = name
        self.project = sf.work / name
        self.submissions = []
        self.inputs = {}
        """The digest of each input, by its path."""
        self.own_files = {}
        """The size and first path of all that the user put among the outputs, by its digest."""
        self.complaints = []
        self._sf, self._sizes_bytes, self._chance = sf, sizes_bytes, chance
        self._by_hand = scratch / name
        self._command = None
        (self.project / "in").mkdir(parents=True)
        (self._by_hand / "in").mkdir(parents=True)
        self._write_input("w.json", json.dumps(workflow.document(sizes_bytes, has_agent)).encode())
        for size in sizes_bytes:
            self._write_input(f"in/{size}", chance.randbytes(size))

    @property
    def latest(self):
        return self.submissions[-1]

    @property
    def is_idle(self):
        return not self.submissions or self.latest.exit_code is not None

    def plan_next_run(self):
        """Change some files, and choose a new seed or go back to an earlier one."""
        if self.submissions:
            writes = [self._add_file, self._edit_output]
            self._chance.choice(writes)()
            self._chance.choice([*writes, self._delete_output, self._edit_input])()
        if self.submissions and self._chance.random() < 0.3:
            self._plan(self._chance.choice(self.submissions).seed)
        else:
            self._plan(self._chance.randrange(10**8))

    def plan_restoring(self):
        """Delete what was published, so that the last run must be restored from the store."""
        for path in self._published_files():
            path.unlink()
        self._plan(self.latest.seed)

    def _plan(self, seed):
        expected = workflow.run_by_hand(self._by_hand, self._sizes_bytes, seed)
        before = {output: workflow.contents(self.project, output) for output in expected}
        is_repeated = bool(self.submissions) and self.latest.expected == expected
        must_be_cached = is_repeated and self.latest.exit_code == 0
        key = f"{self.name}-{len(self.submissions)}"
        self.submissions.append(Submission(key, seed, expected, before, must_be_cached))

    def start_command(self):
        """Submit or wait, unless that is under way. After a cut, this repeats the same command."""
        if self._command or self.is_idle:
            return
        latest = self.latest
        if latest.batch:
            words = ["wait", latest.batch, "--json"]
        else:
            words = ["run", "w.json", "-p", f"seed={latest.seed}", "--key", latest.key, "--detach"]
        self._command = self._sf.spawn(*words, cwd=self.project)

    def read_answer(self, was_cut=False):
        """Note what the command said, if it has ended. Return whether it gave an answer."""
        if not self._command or (self._command.poll() is None and not was_cut):
            return False
        result, self._command = self._sf.finish(self._command, code=None), None
        if not self.latest.batch and result.code == 0:
            self.latest.batch = result.out.strip()
        elif self.latest.batch and result.code in (0, 1) and result.out:
            self.latest.exit_code = result.code
        else:
            if not was_cut:
                self.complaints.append(f"a command exited with {result.code}: {result.err}")
            return False
        return True

    def look_at_jobs(self):
        """Note the jobs that are shown as succeeded. Return whether any is new."""
        shown = self.latest.jobs_shown
        count = len(shown)
        with suppress(Unavailable):  # After a boot, there is no server until a command starts one.
            for job in self._sf.client.jobs(self.latest.batch, state="succeeded"):
                shown.setdefault(job.id, job)
        return len(shown) > count

    def add_file_during_run(self):
        self.latest.added_meanwhile.add(self._add_file())

    def _add_file(self):
        """Save a new file in the output directory as an editor does, by a rename."""
        data = self._chance.randbytes(self._chance.choice(workflow.SIZES_BYTES))
        folder = self._chance.choice([workflow.OUTPUT_FOLDER, f"{workflow.OUTPUT_FOLDER}/deep"])
        name = f"{folder}/notes-{len(self.own_files)}"
        _write_and_sync(draft := self._sf.work / f"{self.name}.draft", data)
        try:
            draft.rename(self.project / name)
        except FileNotFoundError:
            draft.unlink()  # The directory has not been published yet.
            return None
        self.own_files[sha256(data).hexdigest()] = len(data), name
        with suppress(FileNotFoundError):
            _sync((self.project / name).parent)
        _sync(draft.parent)
        return name

    def _published_files(self):
        outputs = workflow.all_outputs(self._sizes_bytes)
        paths = [p for o in outputs for p in (self.project / o, *(self.project / o).rglob("*"))]
        files = sorted(path for path in paths if path.is_file())
        own_sizes = {size for size, _ in self.own_files.values()}
        return [
            path
            for path in files
            if path.stat().st_size not in own_sizes
            or workflow.digest_of(path) not in self.own_files
        ]

    def _edit_output(self):
        """Write into a published file, keeping its inode and its size."""
        if files := self._published_files():
            path = self._chance.choice(files)
            _write_and_sync(path, self._chance.randbytes(16))
            name = str(path.relative_to(self.project))
            self.own_files[workflow.digest_of(path)] = path.stat().st_size, name

    def _delete_output(self):
        if files := self._published_files():
            (path := self._chance.choice(files)).unlink()
            _sync(path.parent)

    def _edit_input(self):
        name = f"in/{self._chance.choice(self._sizes_bytes)}"
        self._write_input(name, self._chance.randbytes(16))

    def _write_input(self, name, data):
        _write_and_sync(self.project / name, data)
        shutil.copyfile(self.project / name, self._by_hand / name)
        self.inputs[name] = workflow.digest_of(self._by_hand / name)


def _write_and_sync(path, data):
    """Write at the start of a file, without truncating it."""
    with open(os.open(path, os.O_WRONLY | os.O_CREAT, 0o644), "wb") as file:
        file.write(data)
    _sync(path)
    _sync(path.parent)


def _sync(path):
    # Only this one file is synced. To sync the whole disk would hide a sync that Surefoot lacks.
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
