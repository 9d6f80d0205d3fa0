"""Random workflows and random edits. A model that shares no code with Surefoot says what must run.

The workflows have conditions, returns, temporary outputs, resources for each job and late scatters.
"""

import itertools
import json
from hashlib import sha256

import pytest
from hypothesis import HealthCheck, Phase, given, note, settings
from hypothesis import strategies as st

import surefoot
from tests.support.harness import until
from tests.support.random_workflows import WORK, Job, by_hand, memory_mb, random_steps, written

SOURCES = ("src/a", "src/b")
KINDS = "source source salt salt touch delete alter rename resources drop_input when temp omit"
edits = st.lists(
    st.tuples(st.sampled_from(KINDS.split()), st.integers(0, 20), st.integers(0, 2)),
    min_size=1,
    max_size=3,
)


def key_of(job, run):
    step = job.step
    return job.output, step.salt, step.is_sized, tuple(run.inputs), tuple(run.returns)


class Project:
    """A workflow in its own directory and cache, with the keys of all the jobs that it has run."""

    def __init__(self, sf, name, steps, kept):
        """`kept` has the contents that any project has published, because they share a store."""
        self.sf, self.name, self.steps, self.kept = sf, name, steps, kept
        self.folder = sf.work / name
        self.sources = dict.fromkeys(SOURCES, "0")
        self.prefix, self.cpus, self.to_omit = "s", 1, None
        self.seen, self.were_temporary = set(), set()
        for source, text in self.sources.items():
            sf.write(f"{name}/{source}", text)

    def edit(self, kind, choice, value):
        source, step = SOURCES[choice % len(SOURCES)], self.steps[choice % len(self.steps)]
        outputs = sorted(path for path in self.folder.glob("o/**/*") if path.is_file())
        if kind in ("source", "touch"):
            self.sources[source] = str(value) if kind == "source" else self.sources[source]
            (self.folder / source).write_text(self.sources[source])
        elif kind == "salt":
            step.salt = value
        elif kind == "drop_input":
            step.inputs = step.inputs[1:]
        elif kind == "delete" and outputs:
            outputs[choice % len(outputs)].unlink()
        elif kind == "alter" and outputs:
            outputs[choice % len(outputs)].write_text("altered")
        elif kind == "rename":
            self.prefix = f"v{value}.s"
        elif kind == "resources":
            self.cpus, step.is_sized = 0.5 + value / 2, not step.is_sized
        elif kind == "when":
            step.unless = None if step.unless else step.samples[value] if step.is_wide else "*"
        elif kind == "temp":
            step.is_temp = not step.is_temp
        elif kind == "omit" and not step.over:
            self.to_omit = Job(step, step.samples[value % len(step.samples)], None)

    def submit(self):
        """Run the workflow. Return the jobs that the ledger has, and the one that was omitted."""
        batch = surefoot.Batch("random", directory=self.folder, defaults={"cpus": self.cpus})
        for name, keys in written(self.steps, self.prefix, str(self.sf.work / "work.sh")).items():
            batch.step(name, **keys)
        wanted, self.to_omit = self.to_omit, None
        handle = batch.submit(project=self.name, paused=wanted is not None)
        if wanted:
            step, sample, _ = wanted
            handle.omit(f"{self.prefix}{step.number}/{step.samples.index(sample) + 1}")
            handle.resume()
        assert handle.wait().state == "succeeded"
        jobs = handle.jobs()
        # The command changes nothing if the job has already been found in the cache.
        return jobs, wanted if any(job.reason == "omitted" for job in jobs) else None

    def run_and_check(self):
        self.sf.write("record", "")
        jobs, omitted = self.submit()
        runs = by_hand(self.steps, self.sources, lambda job: job == omitted)
        runs = {job: run for job, run in runs.items() if run}
        returned = [
            (job.id.split("/")[1], job.returns["n"]) for job in jobs if job.state == "succeeded"
        ]
        assert sorted(returned) == sorted(
            (f"{self.prefix}{job.step.number}", run.result.returned) for job, run in runs.items()
        )
        self._check_files(runs)
        self._check_what_ran(runs)
        self._check_store(runs)

    def _check_files(self, runs):
        for job, run in runs.items():
            for path, text in run.result.files.items():
                if job.step.is_temp:
                    assert not (self.folder / path).exists()
                else:
                    assert (self.folder / path).read_text() == text

    def _check_what_ran(self, runs):
        """A job runs if its key is new. Otherwise it runs only to make a dropped file again."""
        lines = [line.split() for line in self.sf.read("record").splitlines()]
        ran = {output: int(memory) for output, memory in lines}
        assert len(ran) == len(lines) and ran.keys() <= {job.output for job in runs}
        read = {path for job, run in runs.items() if job.output in ran for path, _ in run.inputs}
        for job, run in runs.items():
            files = run.result.files
            if job.step.kind == "nothing" or key_of(job, run) not in self.seen:
                assert job.output in ran
            elif job.output in ran:
                assert self.were_temporary & {*files.values()}
                assert not job.step.is_temp or read & files.keys()
            if job.output in ran:
                assert ran[job.output] == job.step.is_sized * memory_mb(run.returns, attempt=1)
            self.seen.add(key_of(job, run))
            self.were_temporary.update(files.values() if job.step.is_temp else ())

    def _check_store(self, runs):
        """A temporary file that has been read goes, unless some run has published its content."""
        for job, run in runs.items():
            self.kept.update(() if job.step.is_temp else run.result.files.values())
        read = {text for run in runs.values() for _, text in run.inputs if len(text) >= 32}
        digests = {sha256(text.encode()).hexdigest() for text in read - self.kept}
        objects = self.sf.home / "store/objects"
        until(lambda: not digests & {path.name for path in objects.rglob("*")})


@pytest.mark.one_ledger
@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*work.sh", "error:.*old output")
def test_each_rerun_gives_the_same_files_as_by_hand_and_runs_only_what_it_must(sf, monkeypatch):
    monkeypatch.setenv("SUREFOOT_HOME", str(sf.home))
    monkeypatch.setenv("RECORD", str(sf.work / "record"))
    sf.write("work.sh", WORK)
    names, kept = (f"p{n}" for n in itertools.count()), set()

    # Shrinking is off, because each try runs several batches.
    @settings(max_examples=24, phases=[Phase.generate], suppress_health_check=list(HealthCheck))
    @given(st.randoms(use_true_random=True), st.lists(edits, min_size=2, max_size=4))
    def check(chance, rounds):
        steps = random_steps(chance, chance.randint(3, 6), SOURCES)
        project = Project(sf, next(names), steps, kept)
        for changes in [[], *rounds]:
            for change in changes:
                project.edit(*change)
            note(json.dumps(written(steps)))
            project.run_and_check()

    check()
