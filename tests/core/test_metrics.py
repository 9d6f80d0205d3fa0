from types import SimpleNamespace

from surefoot.core.model.ready_times import ReadyTimes
from surefoot.server.metrics import Monitor
from surefoot.server.read_view import CommitHealth


def metric(sim, name):
    view = SimpleNamespace(state=sim.state, health=CommitHealth())
    monitor = Monitor(view, SimpleNamespace(unsent=0, given_up=0))
    (family,) = (each for each in monitor.collect() if each.name == f"surefoot_{name}")
    return {" ".join(sample.labels.values()): sample.value for sample in family.samples}


def test_queue_age_survives_a_restart_and_leaves_out_a_pause(sim):
    batch = sim.submit(3, project="lab")
    sim.advance(10)
    sim.submit(3, project="lab")
    sim.restart()
    sim.advance(4)
    assert metric(sim, "queue_age_seconds") == {"lab": 14}

    sim.steer("pause", batch)
    assert metric(sim, "queue_age_seconds") == {"lab": 4}
    sim.steer("resume", batch)
    assert metric(sim, "queue_age_seconds") == {"lab": 4}


def test_queue_age_stays_low_while_a_queue_moves_even_if_it_never_empties(sim):
    sim.connect(cpus=1)
    batch = sim.submit(2)
    for _ in range(5):
        (attempt,) = sim.assigned()
        sim.advance(10)
        sim.finish(attempt, seconds=10)
        sim.steer("redo", f"{batch}/main/{attempt.job.position + 1}")
    assert metric(sim, "queue_age_seconds") == {"default": 10}


def test_a_day_of_arrivals_takes_few_entries_and_keeps_ages_within_one_percent():
    times = ReadyTimes()
    for second in range(86400):
        times.add(second, 1)
    assert len(times._entries) < 1000
    times.remove(43200)
    assert 43200 * 0.99 <= times.oldest <= 43200
    times.remove(43200)
    assert times.oldest is None


def test_gpus_are_counted_by_pool_and_by_the_project_that_holds_them(sim):
    sim.connect(gpus=4)
    sim.submit(1, project="lab", gpus=3)
    assert (metric(sim, "gpus"), metric(sim, "gpus_held")) == ({"local": 4}, {"lab local": 3})
    sim.finish(*sim.assigned())
    assert metric(sim, "gpus_held") == {}
