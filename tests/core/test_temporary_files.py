"""When temporary outputs are dropped and made again, with a store that is only a set."""

import random
from hashlib import sha256

import pytest

from surefoot.client.files import FileClient
from surefoot.protocol import link
from surefoot.protocol.files import Sharing
from surefoot.protocol.states import Reason
from surefoot.server.files import results
from surefoot.server.files.input_resolver import InputResolver
from surefoot.server.files.publishing import Publishing, next_context
from surefoot.server.maintenance import temporary_sweep
from surefoot.spec.files import File
from surefoot.spec.limits import MAX_LOSSES_PER_JOB
from tests.support.effort import cases


class Pipeline:
    """Plays the nodes, the publisher and the sweep. An output's content follows from the inputs."""

    def __init__(self, sim):
        self.sim = sim
        self.store = {}
        self.ran = []
        self.irreproducible = set()
        self.same_content = set()
        self.sweeps = True
        self._jobs = {}

    def submit(self, steps):
        self.ran = []
        self.batch = self.sim.submit_steps(steps)
        self.settle()
        return self.batch

    def settle(self):
        sim, pending = self.sim, True
        while pending:
            self._note_new_attempts()
            pending = [batch for batch in sim.state.batches.values() if batch.unpublished]
            for batch in pending[:1]:
                order = Publishing(sim.reader, batch, next_context(sim.reader, batch.id))
                answer = link.Published([], batch.id)
                sim.transact(lambda tx, order=order, answer=answer: order.on_published(tx, answer))
            if not pending and (pending := sim.state.pending.deps_to_check):
                pending = True
                sim.commit()
            if not pending and self.sweeps and (pending := sim.reader.temporary_files.due(1000)):
                self._sweep(sorted(set(pending)))

    def _sweep(self, due):
        unused = self.sim.transact(lambda tx: temporary_sweep.write_tombstones(due, (), tx))
        for digest in unused:
            self.store.pop(digest, None)
        self._note_new_attempts()
        self.sim.transact(lambda tx: temporary_sweep.finish(unused, tx))

    def _note_new_attempts(self):
        for attempt in self.sim.assigned():
            if attempt.id not in self._jobs:
                self._jobs[attempt.id] = job = self.resolve(
                    attempt.job.step.id, attempt.job.position
                )
                assert job.inputs.problem is None

    def resolve(self, step, position):
        reader = self.sim.reader
        return InputResolver(reader).job(reader.specs.step(step), position)

    def finish(self, attempt, reason=Reason.SUCCEEDED):
        job, name, files = self._jobs[attempt.id], attempt.job.step.name, []
        inputs = [file.digest for file in job.inputs.every_file()]
        assert attempt.stop or set(inputs) <= self.store.keys(), f"{name} lacks an input"
        for output in job.outputs if reason is Reason.SUCCEEDED else ():
            salt = attempt.id if name in self.irreproducible else 0
            content = "" if name in self.same_content else (output.path, job.shown(), inputs, salt)
            files.append(File(output.path, sha256(repr(content).encode()).hexdigest(), 1))
            self.store[files[-1].digest] = output.path
        self.ran.append(f"{name}/{attempt.job.position + 1}")
        ended = link.Ended(attempt.id, reason, seconds=5.0)
        finished = link.Finished(ended, files, stored_after=self.sim.state.last_id)
        self.sim.transact(lambda tx: results.on_finished(tx, attempt.node, finished))
        self.settle()

    def attempt_of(self, name):
        return next(each for each in self.sim.assigned() if each.job.step.name == name)

    def run(self, steps=None):
        if steps:
            self.submit(steps)
        while self.sim.assigned():
            self.finish(self.sim.assigned()[0])
            assert len(self.ran) < 2000
        return self.ran

    @property
    def stored(self):
        return sorted(self.store.values())


@pytest.fixture
def pipeline(sim, monkeypatch):
    sharing = Sharing(False, False, True, True, True)
    monkeypatch.setattr(FileClient, "shared_directories", lambda *_: sharing)
    monkeypatch.setattr(FileClient, "old_outputs", lambda *_: [])
    sim.connect(cpus=4)
    return Pipeline(sim)


def step(output, *inputs, temp=False, run="x", jobs=None, **keys):
    keys |= {"each": {"range": f"1-{jobs}"}} if jobs else {}
    outputs = [{"path": f"sim/{output}", "temp": temp}]
    return {"run": run, "inputs": [f"sim/{each}" for each in inputs], "outputs": outputs, **keys}


def chain(last="x", jobs=2):
    return {
        "a": step("a{i}", temp=True, jobs=jobs),
        "b": step("b{i}", "a{i}", temp=True, jobs=jobs),
        "c": step("c{i}", "b{i}", jobs=jobs, run=last),
    }


def test_each_output_goes_when_its_own_readers_have_succeeded(pipeline):
    pipeline.submit(chain())
    for name in "aab":
        pipeline.finish(pipeline.attempt_of(name))
    assert pipeline.stored == ["sim/a2", "sim/b1"]

    pipeline.finish(pipeline.attempt_of("b"), Reason.EXIT_CODE)
    pipeline.run()
    assert pipeline.stored == ["sim/a2", "sim/c1"]

    pipeline.sim.steer("omit", "1/b/2")
    pipeline.settle()
    assert pipeline.stored == ["sim/c1"]


def test_only_the_needed_producers_run_again_however_often(pipeline):
    steps = chain() | {"d": step("d{i}", "a{i}", jobs=2)}
    pipeline.run(steps)
    assert pipeline.run(steps) == []

    for _ in range(MAX_LOSSES_PER_JOB + 1):
        pipeline.ran = []
        pipeline.sim.steer("redo", "2/c/2")
        pipeline.settle()
        assert pipeline.run() == ["a/2", "b/2", "c/2"]
    assert pipeline.stored == ["sim/c1", "sim/c2", "sim/d1", "sim/d2"]
    assert pipeline.sim.status("2").state == "succeeded"


def test_an_output_that_many_jobs_need_is_made_again_once(pipeline):
    pipeline.run({"a": step("a", temp=True), "b": step("b", "a")})
    pipeline.sim.checking = False
    ran = pipeline.run({"a": step("a", temp=True), "c": step("c{i}", "a", jobs=300)})
    assert (ran[0], len(ran), "sim/a" in pipeline.stored) == ("a/1", 301, False)


def test_a_running_job_is_not_stopped_and_its_retry_waits(pipeline):
    def steps(version):
        outputs = [{"path": "sim/t", "temp": True}, "sim/k"]
        return {
            "a": {"run": "x", "outputs": outputs},
            "long": step("l", "k", run=version, retries=1),
            "gate": step("g", run=version),
            "late": step("z", "t", "g"),
        }

    pipeline.run(steps("one"))
    pipeline.submit(steps("two"))
    pipeline.finish(pipeline.attempt_of("gate"))
    assert pipeline.attempt_of("long").stop is None
    pipeline.finish(pipeline.attempt_of("long"), Reason.EXIT_CODE)
    assert [each.job.step.name for each in pipeline.sim.assigned()] == ["a"]
    assert sorted(pipeline.run()) == ["a/1", "gate/1", "late/1", "long/1", "long/1"]


def test_readers_of_an_output_that_comes_out_differently_run_again(pipeline):
    def steps(version):
        return {
            "p": step("p", temp=True),
            "q": step("q", temp=True),
            "m": step("m", "p"),
            "n": step("n", "q", run=version),
            "x": step("x", "m", "q"),
            "y": step("y", "n", "p"),
        }

    pipeline.irreproducible = {"p", "q"}
    pipeline.run(steps("one"))
    assert {"m/1", "x/1"} <= set(pipeline.run(steps("two")))
    assert not {"sim/p", "sim/q"} & set(pipeline.stored)
    assert pipeline.run(steps("two")) == []


def test_content_that_is_also_kept_or_needed_elsewhere_stays(pipeline):
    pipeline.same_content = {"a", "kept", "other"}
    waiting = {"other": step("o", temp=True), "slow": step("s", "o")}
    pipeline.submit(waiting)
    pipeline.finish(pipeline.attempt_of("other"))
    pipeline.submit({"a": step("a", temp=True), "b": step("b", "a")})
    for name in "ab":
        pipeline.finish(pipeline.attempt_of(name))
    assert len(pipeline.store) == 2
    pipeline.run()
    assert pipeline.stored == ["sim/b", "sim/s"]

    pipeline.run({"kept": step("k")})
    pipeline.run({"a": step("a", temp=True, run="y"), "b": step("b", "a", run="y")})
    assert len(pipeline.store) == 4


def test_a_step_that_is_run_alone_keeps_its_temporary_outputs_for_the_next_run(pipeline):
    pipeline.run({"a": chain()["a"]})
    assert pipeline.run(chain()) == ["b/1", "b/2", "c/1", "c/2"]
    assert pipeline.stored == ["sim/c1", "sim/c2"]


@pytest.mark.one_ledger
@pytest.mark.parametrize("seed", range(cases(15)))
def test_random_graphs_end_with_consistent_results_and_no_temporary_files(pipeline, seed):
    chance, sim, names = random.Random(seed), pipeline.sim, "abcdef"
    reads = {
        n: chance.sample(names[:at], min(at, chance.randint(1, 2))) for at, n in enumerate(names)
    }
    temporary = {n for each in reads.values() for n in each if chance.random() < 0.7}
    pipeline.irreproducible = {name for name in names if chance.random() < 0.3}
    versions = dict.fromkeys(names, 0)

    def steps():
        return {
            n: step(n, *reads[n], temp=n in temporary, run=f"x {versions[n]}", retries=1)
            for n in names
        }

    pipeline.run(steps())
    for _ in range(2):
        versions[chance.choice(names)] += 1
        batch = pipeline.submit(steps())
        for _ in range(12):
            roll, live = chance.random(), sim.assigned()
            if roll < 0.25:
                action = chance.choice(["redo", "redo", "cancel", "retry"])
                sim.steer(action, f"{batch}/{chance.choice(names)}")
            elif roll < 0.35:
                sim.restart()
                sim.connect()
            elif roll < 0.45 and live:
                sim.release(chance.choice(live))
            elif live:
                pipeline.finish(
                    chance.choice(live), Reason.EXIT_CODE if roll < 0.6 else Reason.SUCCEEDED
                )
            pipeline.settle()
        pipeline.run()
        sim.steer("retry", batch)
        pipeline.settle()
        pipeline.run()

        assert sim.status(batch).state == "succeeded"
        for row in sim.reader.steps.of_batch(int(batch)):
            made = sim.reader.results.get(sim.reader.results.of_job(row.id, 0).result)
            assert made.key_parts().inputs == pipeline.resolve(row.id, 0).key_parts().inputs
        assert not {f"sim/{name}" for name in temporary} & set(pipeline.stored)
        assert pipeline.run(steps()) == []


def test_omitting_a_job_that_is_made_again_withdraws_what_came_from_it(pipeline):
    steps = {"a": step("a", temp=True), "b": step("b", "a")}
    pipeline.run(steps)
    batch = pipeline.submit(steps | {"c": step("c", "a")})
    assert pipeline.sim.job(f"{batch}/b").cached

    pipeline.sim.steer("omit", f"{batch}/a")
    pipeline.finish(pipeline.attempt_of("a"), Reason.OMITTED)
    assert pipeline.sim.status(batch).counts.omitted == 3


def test_a_cached_output_that_was_never_made_again_does_not_keep_later_copies(pipeline):
    pipeline.run({"a": step("a", temp=True), "b": step("b", "a")})
    pipeline.sim.steer("cancel", pipeline.submit({"a": step("a", temp=True), "c": step("c", "a")}))
    pipeline.finish(pipeline.attempt_of("a"), Reason.CANCELLED)

    pipeline.run({"a": step("a", temp=True), "d": step("d", "a")})
    assert pipeline.stored == ["sim/b", "sim/d"]
