"""`retry --running` stops running jobs and queues them again."""

import pytest

from surefoot.protocol.states import Reason
from surefoot.spec.limits import MAX_LOSSES_PER_JOB


@pytest.mark.parametrize("reported", [Reason.REQUEUED, Reason.PREEMPTED], ids=["now", "0.1"])
def test_a_requeued_job_uses_no_retry_and_no_loss(sim, reported):
    sim.connect()
    batch = sim.submit()
    for _ in range(MAX_LOSSES_PER_JOB + 1):
        sim.start(*sim.assigned())
        assert sim.steer("requeue", batch)[1] == 1
        sim.finish(*sim.assigned(), reported)
    sim.finish(*sim.assigned())

    job = sim.job(batch)
    assert job.state == "succeeded"
    assert {attempt.reason for attempt in job.attempts[:-1]} == {Reason.REQUEUED}


def test_a_requeued_job_waits_for_its_processes_even_across_a_restart(sim):
    sim.connect(cpus=4)
    batch = sim.submit()
    (first,) = sim.assigned()
    sim.start(first)
    sim.steer("requeue", batch)

    sim.restart()
    sim.stops.clear()
    sim.connect()

    assert sim.stops == [(first.id, Reason.REQUEUED)]
    assert [attempt.id for attempt in sim.assigned()] == [first.id]
    sim.finish(*sim.assigned(), Reason.REQUEUED)
    assert [attempt.number for attempt in sim.assigned()] == [2]


def test_a_requeue_does_not_undo_a_cancel_or_touch_a_job_that_has_not_started(sim):
    sim.connect()
    batch = sim.submit(2)
    cancelled, _ = sim.assigned()
    sim.start(cancelled)
    sim.steer("cancel", f"{batch}/main/1")

    assert sim.steer("requeue", batch)[1] == 0
    sim.finish(cancelled, Reason.CANCELLED)
    assert sim.job(f"{batch}/main/1").state == "cancelled"


def test_a_job_that_must_never_run_twice_is_left_running(sim):
    sim.connect()
    batch = sim.submit(on_lost="fail")
    sim.start(*sim.assigned())

    assert (sim.steer("requeue", batch)[1], sim.stops) == (0, [])
