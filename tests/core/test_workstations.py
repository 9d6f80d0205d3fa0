"""What the server does about nodes that are off duty, and about the jobs that they evict."""

import pytest

from surefoot.core.explain import waiting, workstations
from surefoot.core.nodes import lifecycle
from surefoot.protocol.link import OffDuty
from surefoot.protocol.states import Reason
from surefoot.spec.limits import MAX_EVICTIONS_PER_JOB, MAX_LOSSES_PER_JOB

DAYTIME = OffDuty(Reason.OUTSIDE_HOURS, "it is outside its hours until Mon 19:00 CET", 2e9)
BROKEN = OffDuty(Reason.IDLE_CHECK_FAILED, "its idle command exited with code 127")


def set_duty(sim, name, off_duty):
    sim.commit(lambda state: lifecycle.on_duty_changed(state, state.nodes[name], off_duty))


def why_and_obstacles(sim, batch):
    (step,) = sim.state.batches[int(batch)].steps
    obstacles = waiting.obstacles(sim.state, [step], None)
    return waiting.why_step(sim.state, step, batch), [each.reason for each in obstacles]


@pytest.mark.parametrize("reason", [Reason.EVICTED, Reason.INTERRUPTED])
def test_polite_stops_use_no_losses_or_retries_and_blame_no_node(sim, reason):
    sim.join("ash")
    batch = sim.submit()
    for _ in range(MAX_LOSSES_PER_JOB + 1):
        sim.finish(sim.assigned()[0], reason, exit_code=0)
    assert not sim.state.nodes["ash"].hints.strikes
    sim.restart()
    job = sim.assigned()[0].job
    assert (job.losses, job.failures, job.evictions) == (0, 0, 6)
    (line,) = workstations.evictions_in_words(sim.job(batch), job.evictions)
    assert line.startswith("it was evicted 6 times")


def test_a_job_that_is_always_evicted_fails_in_the_end_and_a_retry_starts_afresh(sim):
    sim.join("ash")
    batch, sim.checking = sim.submit(), False
    for _ in range(MAX_EVICTIONS_PER_JOB):
        sim.finish(sim.assigned()[0], Reason.INTERRUPTED)
    assert (sim.job(batch).state, sim.job(batch).reason) == ("failed", "evicted")
    sim.checking = True
    sim.steer("retry", batch)
    sim.finish(sim.assigned()[0], Reason.EVICTED)
    assert sim.job(batch).state == "ready"


def test_a_job_that_must_not_run_twice_is_not_run_again_after_an_eviction(sim):
    sim.join("ash")
    batch = sim.submit(on_lost="fail")
    sim.finish(sim.assigned()[0], Reason.EVICTED)
    assert (sim.job(batch).state, sim.job(batch).reason) == ("failed", "evicted")


def test_a_job_that_waits_for_a_workstation_is_not_stuck_unless_it_could_never_run(sim):
    sim.join("ash", cpus=4)
    sim.join("birch", cpus=1)
    set_duty(sim, "ash", DAYTIME)
    fits, too_wide = sim.submit(cpus=2), sim.submit(cpus=8)
    why, obstacles = why_and_obstacles(sim, fits)
    assert (sim.assigned(), why.reason, obstacles) == ([], "off_duty", [])
    assert "until Mon 19:00 CET" in why.message
    why, obstacles = why_and_obstacles(sim, too_wide)
    assert (obstacles, "has 4 CPUs" in why.message) == (["no_node_fits"], True)

    set_duty(sim, "ash", BROKEN)
    assert why_and_obstacles(sim, fits)[1] == ["idle_check_failed"]
    set_duty(sim, "ash", None)
    assert len(sim.assigned(fits)) == 1


def test_a_drain_and_a_workstations_hours_do_not_undo_each_other(sim):
    sim.join("ash")
    node = sim.state.nodes["ash"]
    sim.commit(lambda state: lifecycle.set_draining(state, node, True))
    sim.submit()
    set_duty(sim, "ash", DAYTIME)
    set_duty(sim, "ash", None)
    assert (node.shown_state, sim.assigned()) == ("draining", [])
    set_duty(sim, "ash", DAYTIME)
    sim.commit(lambda state: lifecycle.set_draining(state, node, False))
    assert (node.shown_state, sim.assigned()) == ("off_duty", [])


def test_a_pool_launches_nodes_for_the_jobs_that_a_workstation_cannot_take_now(sim):
    sim.join("ash", cpus=4)
    set_duty(sim, "ash", DAYTIME)
    sim.pool("cloud", cpus=2)
    batch = sim.submit(jobs=4)
    assert len(sim.launched("cloud")) == 2
    assert why_and_obstacles(sim, batch)[0].reason == "nodes_starting"
