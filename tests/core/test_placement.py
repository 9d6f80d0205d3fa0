import pytest

from surefoot.core.explain import waiting


def why(sim, batch):
    (step,) = sim.state.batches[int(batch)].steps
    return waiting.why_step(sim.state, step, step.address)


def finish_oldest(sim, seconds=5.0):
    oldest = sim.assigned()[0]
    sim.finish(oldest, seconds=seconds)
    return str(oldest.job.step.batch.id)


@pytest.mark.parametrize("seconds", [0.001, 30.0])
def test_a_wide_job_starts_among_endless_narrow_ones(sim, seconds):
    sim.checking = False
    sim.connect(cpus=8)
    sim.submit(10**9)
    finish_oldest(sim, seconds)
    wide = sim.submit(cpus=8)
    for _ in range(len(sim.assigned()) + 2000 * (seconds < 1) + 8):
        if sim.assigned(wide):
            break
        finish_oldest(sim, seconds)
    assert sim.assigned(wide) == sim.assigned()[:1]


def test_wide_and_narrow_batches_get_equal_time(sim):
    sim.checking = False
    sim.connect(cpus=4)
    narrow, wide = sim.submit(10**6), sim.submit(10**6, cpus=4)
    done = [finish_oldest(sim) for _ in range(300)]
    assert done.count(narrow) == pytest.approx(4 * done.count(wide), rel=0.15)


def test_a_newcomer_takes_the_next_free_slot(sim):
    sim.connect()
    sim.submit(1000)
    for attempt in sim.assigned():
        sim.start(attempt)
    sim.advance(4)
    newcomer = sim.submit()
    finish_oldest(sim)
    assert sim.assigned(newcomer)


def test_higher_priority_goes_first(sim):
    low, high = sim.submit(3), sim.submit(3, priority=1)
    sim.connect(cpus=1)
    assert [finish_oldest(sim) for _ in range(6)] == [high] * 3 + [low] * 3


def test_a_job_that_fits_nowhere_gives_both_numbers_and_blocks_nobody(sim):
    sim.connect(cpus=2)
    huge, small = sim.submit(cpus=64, priority=9), sim.submit(2)
    assert len(sim.assigned(small)) == 2
    assert "needs 64 CPUs, and the only node has 2 CPUs" in why(sim, huge).message


def test_a_job_waiting_for_a_gpu_leaves_the_spare_cpus_to_others(sim):
    sim.connect(cpus=4, gpus=1)
    sim.submit(2, gpus=1, priority=1)
    plain = sim.submit(9)
    assert len(sim.assigned(plain)) == 2
    assert why(sim, plain).reason == "behind_other_work"


def test_only_short_jobs_are_held_ahead_and_they_still_count_as_ready(sim):
    sim.connect()
    batch = sim.submit(1000)
    assert len(sim.assigned()) == 2
    finish_oldest(sim, 0.01)
    assert len(sim.assigned()) > 10
    assert (sim.status(batch).counts.running, sim.job(f"{batch}/main/9").attempts) == (0, [])


@pytest.mark.parametrize(
    "setting", [{"on_lost": "fail"}, {"max_parallel": 3, "cpus": 0.5}, {"max_failures": 9}]
)
def test_steps_with_strict_promises_are_never_held_ahead(sim, setting):
    sim.connect()
    sim.submit(1000, **setting)
    finish_oldest(sim, 0.01)
    assert len(sim.assigned()) == setting.get("max_parallel", 2)


def test_a_limit_that_the_nodes_cannot_exceed_allows_prefetching_until_they_could(sim):
    sim.connect()
    sim.submit(1000, max_parallel=2)
    finish_oldest(sim, 0.01)
    assert len(sim.assigned()) > 10
    sim.connect("birch")
    for _ in range(100):
        on_birch = sum(attempt.node.id == "birch" for attempt in sim.assigned())
        assert on_birch + min(2, len(sim.assigned()) - on_birch) <= 2
        finish_oldest(sim, 0.01)
    assert len(sim.assigned()) == 2


@pytest.mark.parametrize(
    "cause",
    [
        lambda sim: sim.submit(priority=1),
        lambda sim: sim.steer("pause", "1"),
        lambda sim: sim.advance(3),
    ],
    ids=["urgent", "pause", "stuck"],
)
def test_jobs_held_ahead_are_asked_back_without_being_killed(sim, cause):
    sim.connect()
    sim.submit(1000)
    finish_oldest(sim, 0.01)
    for attempt in sim.assigned()[:2]:
        sim.start(attempt)
    held = sim.assigned()[2:]
    cause(sim)
    assert sim.stops == [(attempt.id, None) for attempt in held]
    assert sim.assigned()[2:] == held  # They move only once the keeper confirms.
