"""Scheduling of jobs that each have resources of their own."""

import random

import pytest
from msgspec.structs import replace

from surefoot.core.explain import waiting
from surefoot.core.jobs import dependencies, own_resources
from surefoot.core.model import jobs_by_size
from surefoot.core.model.jobs_by_size import JobsBySize, Size
from surefoot.core.model.statuses import CHECKING, READY
from surefoot.protocol.projects import Allotment
from surefoot.protocol.states import Reason
from surefoot.server.files import released_jobs
from surefoot.spec.batch import StepSpec
from surefoot.spec.settings import PER_JOB_FIELDS

G = 1 << 30


@pytest.fixture
def submit_sized(sim, monkeypatch):
    """Submit a step whose jobs get the fields that `formula(position, attempt)` returns."""
    formulas, unmarked = {}, []

    def advance(tx, _clock):
        state = tx.state
        if unmarked:
            (step,) = state.batches[max(state.batches)].steps
            formulas[step.id] = formula = unmarked.pop()
            keys = tuple(key for key, field in PER_JOB_FIELDS.items() if field in formula(0, 1))
            step.settings = replace(step.settings, per_job=keys)
            state.changes.new_settings[step] = None
        dependencies.propagate(state)
        while state.pending.cache_to_check:
            step, waiting_at = state.pending.cache_to_check.popitem()
            for run in waiting_at:
                for at in (at for at in run if step.has_status_at(at, CHECKING)):
                    attempt = own_resources.next_attempt_number(step, at)
                    own_resources.assign(state, step, at, formulas[step.id](at, attempt))
                state.move_waiting(step, run, CHECKING, READY)

    monkeypatch.setattr(released_jobs, "advance", advance)
    monkeypatch.setattr(StepSpec, "has_file_checks", property(lambda spec: spec.name == "sized"))

    def submit(jobs, formula, project="default", **keys):
        unmarked.append(formula)
        step = {"run": f"true {len(formulas)}", "each": {"range": f"1-{jobs}"}, **keys}
        return sim.submit_steps({"sized": step}, project)

    return submit


def listed(field, values, unit=1):
    return len(values), lambda position, _: {field: values[position] * unit}


def running(sim):
    return sorted(attempt.job.position for attempt in sim.assigned())


def why_job(sim, batch, position):
    (step,) = sim.state.batches[int(batch)].steps
    return waiting.why_job(sim.state, step, step.jobs[position], "it")


def test_a_job_that_fits_nowhere_gives_both_numbers_and_blocks_nobody(sim, submit_sized):
    sim.connect(cpus=8)
    batch = submit_sized(*listed("memory_bytes", [20, 3, 6, 1], G))
    sim.restart()
    sim.connect()

    assert running(sim) == [1]
    assert "needs 20G of memory, and the only node has 8G" in why_job(sim, batch, 0).message
    assert why_job(sim, batch, 2).reason is Reason.NODES_BUSY
    assert "jobs that are starting or ending" in why_job(sim, batch, 2).message
    sim.start(sim.assigned()[0])
    assert "when running jobs have freed" in why_job(sim, batch, 2).message
    sim.finish(sim.assigned()[0])
    assert [each.demand.memory_bytes for each in sim.assigned()] == [6 * G, G]
    sim.connect("oak", memory_bytes=32 * G)
    assert running(sim) == [0, 2, 3]


@pytest.mark.parametrize("seconds", [0.001, 30.0])
def test_a_wide_job_is_not_starved_by_the_narrow_jobs_after_it(sim, submit_sized, seconds):
    sim.connect(cpus=4)
    submit_sized(*listed("millicpus", [1, 1, 1, 4] + [1] * 30, 1000))
    for _ in range(3):
        assert sim.assigned()[0].job.position < 3
        sim.finish(sim.assigned()[0], seconds=seconds)
    assert sim.assigned()[0].job.position == 3


def test_later_jobs_use_the_nodes_that_a_waiting_job_cannot(sim, submit_sized):
    sim.connect("gpu", cpus=1, gpus=1)
    sim.connect("plain", cpus=2)
    submit_sized(*listed("gpus", [1, 1, 1, 0, 0, 0]))
    assert running(sim) == [0, 3, 4]


@pytest.mark.parametrize("delay", [0, 3])
def test_each_attempt_gets_resources_for_its_number(sim, submit_sized, delay):
    sim.connect()
    batch = submit_sized(1, lambda _, n: {"memory_bytes": n * G}, retries=1, retry_delay=delay)
    sim.finish(sim.assigned()[0], Reason.INTERRUPTED)
    sim.release(sim.assigned()[0])
    assert sim.assigned()[0].demand.memory_bytes == 2 * G
    sim.finish(sim.assigned()[0], Reason.EXIT_CODE, 1)
    assert bool(sim.assigned()) == (not delay)
    sim.advance(delay)
    assert sim.assigned()[0].demand.memory_bytes == 3 * G
    sim.finish(sim.assigned()[0], Reason.EXIT_CODE, 1)
    assert sim.status(batch).counts.failed == 1


def test_max_memory_doubles_a_jobs_own_memory(sim, submit_sized):
    sim.connect()
    submit_sized(1, lambda *_: {"memory_bytes": 2 * G}, memory="1G", max_memory="6G")
    had = []
    while sim.assigned():
        had.append(sim.assigned()[0].demand.memory_bytes // G)
        sim.finish(sim.assigned()[0], Reason.OUT_OF_MEMORY)
    assert had == [2, 4, 6]


def test_set_gives_all_jobs_one_value_again(sim, submit_sized):
    sim.connect(cpus=8)
    batch = submit_sized(3, lambda at, _: {"memory_bytes": 20 * G, "millicpus": 1000 * (at + 7)})
    sim.steer("set", batch, memory="1G")
    assert [(a.demand.millicpus, a.demand.memory_bytes) for a in sim.assigned()] == [(7000, G)]
    sim.steer("set", batch, cpus=1)
    sim.finish(sim.assigned()[0])
    assert running(sim) == [1, 2]


def test_a_job_above_the_ceiling_blocks_nobody_and_one_below_it_keeps_its_turn(sim, submit_sized):
    sim.project("lab", local=Allotment(ceiling_millicpus=3000))
    sim.connect(cpus=8)
    batch = submit_sized(*listed("millicpus", [4, 1, 3, 1], 1000), project="lab")
    assert running(sim) == [1]
    assert why_job(sim, batch, 2).reason is Reason.CEILING
    sim.finish(sim.assigned()[0])
    assert running(sim) == [2]


def test_a_guarantee_preempts_for_a_jobs_own_size(sim, submit_sized):
    sim.project("lab", local=Allotment(guarantee_millicpus=4000))
    sim.connect(cpus=4)
    sim.submit(4, preemptible=True)
    submit_sized(*listed("millicpus", [3], 1000), project="lab")
    assert sum(attempt.stop is not None for attempt in sim.assigned()) == 3


def test_pools_launch_for_the_sizes_and_timeouts_that_fit_them(sim, submit_sized):
    sim.pool("small", cpus=4, node={"memory_bytes": 8 * G, "lifetime_seconds": 3600})
    sim.pool(
        "large",
        cpus=4,
        node={"memory_bytes": 64 * G, "lifetime_seconds": 86400},
        price_millionths=10**6,
    )
    needs = [(G + at, 60.0 + at) for at in range(8)] + [(60 * G, 60.0), (63 * G, 60.0)]
    needs += [(65 * G, 60.0)] * 20

    def formula(at, _):
        return {"memory_bytes": needs[at][0], "timeout_seconds": needs[at][1]}

    submit_sized(len(needs), formula)
    assert (len(sim.launched("small")), len(sim.launched("large"))) == (1, 2)
    submit_sized(12, lambda at, _: {"timeout_seconds": 7200.0 + at})
    assert (len(sim.launched("small")), len(sim.launched("large"))) == (1, 5)


def test_a_node_that_cannot_time_single_jobs_does_not_get_them(sim, submit_sized):
    sim.connect()
    batch = submit_sized(1, lambda *_: {"timeout_seconds": 5.0})
    assert "a timeout that differs from job to job" in why_job(sim, batch, 0).message


def test_the_index_agrees_with_a_search_of_every_job():
    rng, index, sizes = random.Random(1), JobsBySize(), {}

    def any_size():
        return Size(rng.randint(1, 9), *(rng.randint(0, 5) for _ in range(5)))

    for _ in range(1500):
        position = rng.randrange(rng.choice([8, 300]))
        if rng.random() < 0.6:
            sizes[position] = any_size()
            index.add(position, sizes[position])
        else:
            sizes.pop(position, None)
            index.discard(position)
        room = any_size()
        fitting = (at for at, size in sizes.items() if size.fits_in(room))
        assert index.first_that_fits([room]) == min(fitting, default=None)
        assert sum(jobs for _, jobs in index.averages([])) == len(sizes)


def test_a_search_looks_at_few_of_the_jobs_that_do_not_fit(monkeypatch):
    index, looked_at = JobsBySize(), []
    for at in range(10_000):
        needs = (64_000, G) if at % 2 else (1000, 100 * G + at)
        index.add(at, Size(*needs, 0, 0, 0, 0))
    index.add(10_000, Size(1000, G, 0, 0, 0, 0))
    fits_in = Size.fits_in
    monkeypatch.setattr(
        jobs_by_size.Size, "fits_in", lambda *pair: looked_at.append(pair) or fits_in(*pair)
    )
    assert index.first_that_fits([Size(8000, 8 * G, 0, 0, 0, 0)]) == 10_000
    assert len(looked_at) < 40
