"""A batch's time and rate count only the time for which the batch ran."""

from types import SimpleNamespace

import pytest

from surefoot.ledger.addresses import resolve
from surefoot.protocol import link
from surefoot.protocol.states import Reason
from surefoot.server.reports import overview
from surefoot.server.reports.throughput import Throughputs
from surefoot.web import charts

AGAIN = {
    "retry": lambda sim: sim.steer("retry", "1"),
    "redo": lambda sim: sim.steer("redo", "1/main/1"),
    "into": lambda sim: sim.submit_steps({f"s{sim.wall:.0f}": {"run": "true"}}, into=1),
}


def wait(sim, seconds):
    """Let time pass in one step, as it does while the server has nothing to do."""
    sim.wall += seconds
    sim.state.now += seconds
    sim.state.wall = sim.wall


def run_for(sim, seconds, reason=Reason.SUCCEEDED):
    attempts = sim.assigned()
    for attempt in attempts:
        sim.start(attempt)
    wait(sim, seconds)
    for attempt in attempts:
        sim.report(attempt.node.id, link.Ended(attempt.id, reason, None, seconds=seconds))


@pytest.mark.parametrize("how", AGAIN)
def test_the_time_after_a_batch_has_ended_never_counts(sim, how):
    outcome = Reason.EXIT_CODE if how == "retry" else Reason.SUCCEEDED
    sim.connect()
    sim.submit()
    for runs in (1, 2, 3):
        run_for(sim, 10, outcome)
        wait(sim, 60)
        assert sim.status("1").seconds == 10 * runs
        AGAIN[how](sim)
        assert sim.status("1").is_live
        assert (sim.status("1").seconds, sim.status("1").idle_seconds) == (10 * runs, 60 * runs)


def test_a_pause_counts_only_until_the_last_running_job_has_ended(sim):
    sim.submit(3)
    wait(sim, 4)  # Waiting for a node counts.
    sim.connect(cpus=1)
    (attempt, *_) = sim.assigned()
    sim.start(attempt)
    sim.steer("pause", "1")
    wait(sim, 6)
    sim.finish(attempt)
    for other in sim.assigned():
        sim.release(other)
    wait(sim, 100)
    sim.restart()
    sim.connect(cpus=1)
    assert sim.status("1").seconds == 10
    sim.steer("resume", "1")
    wait(sim, 5)
    assert sim.status("1").seconds == 15


def test_a_batch_that_is_cancelled_while_paused_keeps_its_time(sim):
    sim.submit_steps({"a": {"run": "a"}, "b": {"run": "b"}})
    sim.steer("pause", "1/a")
    wait(sim, 7)  # The other step is not paused.
    sim.steer("pause", "1")
    wait(sim, 100)
    sim.steer("cancel", "1")
    assert sim.status("1").seconds == 7


def test_the_recent_rate_starts_afresh_when_an_ended_batch_gets_more_jobs(sim):
    rates = Throughputs()
    sim.connect(cpus=1)
    sim.submit_steps({"main": {"run": "true", "each": {"range": "1-2"}, "max_parallel": 1}})
    for _ in range(2):
        rates.on_committed(None, sim.state)
        run_for(sim, 2)
    wait(sim, 600)
    sim.submit_steps({"b": {"run": "b", "each": {"range": "1-9"}, "max_parallel": 1}}, into=1)
    assert rates.jobs_per_second(sim.state, 1) is None
    for _ in range(2):
        rates.on_committed(None, sim.state)
        run_for(sim, 2)
    assert rates.jobs_per_second(sim.state, 1) == 0.5


def test_the_timeline_cuts_out_the_time_before_a_retry(sim):
    sim.connect()
    sim.submit()
    run_for(sim, 10, Reason.EXIT_CODE)
    wait(sim, 3600)
    sim.steer("retry", "1")
    run_for(sim, 30)
    samples, _ = overview.samples(sim.reader, resolve(sim.reader, "1"))
    periods = sim.reader.batches.longest_idle_periods(1, 10)
    chart = charts.timeline(SimpleNamespace(samples=samples, at=sim.wall, idle_periods=periods))
    assert [(round(bar.left), round(bar.width)) for bar in chart.nodes["ash"]] == [
        (0, 25),
        (25, 75),
    ]
    assert (chart.ticks[-1], chart.seconds_cut, len(chart.cuts)) == ("40s", 3600, 1)
