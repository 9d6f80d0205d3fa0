import pytest

from surefoot.core.jobs import attempts
from surefoot.core.nodes import lifecycle
from surefoot.core.scheduling import timers
from surefoot.ledger.errors import StaleWrite
from surefoot.protocol import link
from surefoot.protocol.states import Reason
from surefoot.spec.limits import MAX_LOSSES_PER_JOB
from tests.support.simulation import LOST_AFTER


def reasons(job):
    return [attempt.reason for attempt in job.attempts]


def test_late_result_from_a_lost_node_cannot_end_the_retry(sim):
    sim.connect("ash")
    batch = sim.submit()
    (first,) = sim.assigned()
    sim.start(first)
    sim.disconnect("ash")
    sim.connect("birch")
    sim.advance(LOST_AFTER + 1)
    sim.start(*sim.assigned())

    sim.report("birch", link.Ended(first.id, Reason.EXIT_CODE, 1))

    assert (sim.job(batch).state, reasons(sim.job(batch))) == ("running", ["node_lost", None])


def test_the_ledger_refuses_a_stale_result_even_if_the_core_accepts_it(sim):
    sim.connect()
    sim.submit()
    (attempt,) = sim.assigned()
    sim.sql("UPDATE job SET current_attempt = current_attempt + 1")
    with pytest.raises(StaleWrite):
        sim.commit(
            lambda s: attempts.on_ended(s, attempt, link.Ended(attempt.id, Reason.SUCCEEDED))
        )


def test_a_repeated_report_changes_nothing(sim):
    sim.connect()
    batch = sim.submit(retries=5)
    report = sim.finish(*sim.assigned(), Reason.EXIT_CODE, 1)
    position = sim.state.nodes["ash"].saved.spool_offset
    sim.report("ash")
    sim.commit(lambda state: lifecycle.on_report(state, state.nodes["ash"], report))
    assert (reasons(sim.job(batch)), sim.state.nodes["ash"].saved.spool_offset) == (
        ["exit_code"],
        position + 1,
    )


def test_time_in_which_the_server_was_down_or_stalled_loses_no_node(sim):
    sim.connect()
    batch = sim.submit()
    sim.start(*sim.assigned())
    sim.wall += 10 * LOST_AFTER
    sim.restart()
    sim.commit(lambda state: timers.advance(state, 10 * LOST_AFTER, sim.wall))
    sim.connect()
    assert (reasons(sim.job(batch)), sim.stops) == ([None], [])


def test_a_start_that_never_arrived_leaves_no_attempt_and_an_unknown_one_is_killed(sim):
    sim.connect()
    batch = sim.submit()
    sim.restart()
    sim.connect(holding=[99])
    sim.finish(*sim.assigned())
    assert [attempt.number for attempt in sim.job(batch).attempts] == [1]
    assert sim.stops == [(99, Reason.NODE_LOST)]


def test_a_lost_node_uses_no_retry_up_to_the_cap(sim):
    batch = sim.submit(retries=0)
    for life in range(MAX_LOSSES_PER_JOB):
        assert sim.job(batch).state == "ready"
        sim.connect(f"n{life}")
        sim.start(*sim.assigned())
        sim.keeper_dies(f"n{life}")
    assert (sim.job(batch).state, sim.job(batch).reason) == ("failed", "node_lost")


@pytest.mark.parametrize(("spool_is_whole", "state"), [(True, "ready"), (False, "failed")])
def test_on_lost_fail_runs_a_job_again_only_if_it_surely_never_started(sim, spool_is_whole, state):
    sim.connect()
    batch = sim.submit(on_lost="fail")
    sim.keeper_dies(spool_is_whole=spool_is_whole)
    assert sim.job(batch).state == state


def test_memory_doubles_up_to_the_cap_or_the_largest_node(sim):
    sim.connect(memory_bytes=7 << 30)
    batch = sim.submit(memory="1G", max_memory="100G")
    while sim.assigned():
        sim.finish(*sim.assigned(), Reason.OUT_OF_MEMORY)
    assert [attempt.memory_bytes >> 30 for attempt in sim.job(batch).attempts] == [1, 2, 4, 7]


def test_a_retry_waits_for_its_delay(sim):
    sim.connect()
    batch = sim.submit(retries=1, retry_delay="10s")
    sim.finish(*sim.assigned(), Reason.EXIT_CODE, 1)
    sim.advance(9)
    assert (sim.job(batch).state, sim.assigned()) == ("waiting", [])
    sim.advance(1.5)
    assert len(sim.assigned()) == 1


def test_a_job_that_succeeded_before_its_cancel_arrived_keeps_its_result(sim):
    sim.connect(cpus=1)
    batch = sim.submit(2)
    sim.steer("cancel", batch)
    assert sim.status(batch).state == "cancelling"
    sim.finish(*sim.assigned())
    assert (sim.status(batch).state, sim.status(batch).counts.succeeded) == ("cancelled", 1)


def test_retry_of_a_job_that_is_still_dying_waits_for_its_death(sim):
    sim.connect()
    batch = sim.submit()
    (dying,) = sim.assigned()
    sim.start(dying)
    sim.steer("cancel", batch)
    sim.steer("retry", batch)
    assert sim.assigned() == [dying]
    sim.finish(dying, Reason.CANCELLED)
    sim.finish(*sim.assigned())
    assert reasons(sim.job(batch)) == ["cancelled", "succeeded"]


def test_a_resent_retry_acts_once(sim):
    sim.connect()
    batch = sim.submit()
    sim.finish(*sim.assigned(), Reason.EXIT_CODE, 1)
    assert sim.steer("retry", batch, request="r") == (batch, 1)
    sim.finish(*sim.assigned(), Reason.EXIT_CODE, 1)
    assert (sim.steer("retry", batch, request="r"), sim.assigned()) == ((batch, 1), [])


def test_time_spent_paused_does_not_count_against_the_queue_timeout(sim):
    sim.connect(cpus=1)
    batch = sim.submit(2, queue_timeout="10s")
    sim.start(*sim.assigned())
    sim.steer("pause", batch)
    sim.advance(60)
    sim.steer("resume", batch)
    sim.advance(8)
    assert sim.status(batch).counts.failed == 0
    sim.advance(4)
    assert sim.job(f"{batch}/main/2").reason == "queue_timeout"


def test_a_billion_jobs_are_cancelled_and_retried_without_rows(sim):
    batch = sim.submit(10**9)
    sim.steer("skip", f"{batch}/main/500")
    assert sim.steer("cancel", batch)[1] == 10**9 - 1
    assert sim.steer("retry", batch)[1] == 10**9
    rows = "SELECT (SELECT count(*) FROM job), (SELECT count(*) FROM span)"
    assert tuple(sim.sql(rows).fetchone()) == (0, 1)


def test_a_stop_that_is_sent_again_after_a_retry_is_still_a_cancel(sim):
    sim.connect()
    batch = sim.submit()
    sim.start(attempt := sim.assigned()[0])
    sim.steer("cancel", batch)
    sim.steer("retry", batch)
    sim.disconnect()
    sim.connect()
    assert sim.stops == [(attempt.id, Reason.CANCELLED)] * 2


@pytest.mark.parametrize("order", [("cancel", "redo"), ("redo", "cancel")])
def test_a_cancelled_attempt_whose_inputs_are_being_made_again_cannot_succeed(sim, order):
    sim.connect()
    batch = sim.submit_steps({"a": {"run": "x"}, "b": {"run": "x", "after": "a"}})
    sim.finish(sim.assigned()[0])
    (stale,) = sim.assigned()
    for action in order:
        sim.steer(action, f"{batch}/a" if action == "redo" else f"{batch}/b")
    sim.finish(stale)
    assert sim.job(f"{batch}/b").state == "cancelled"


def test_a_lost_node_does_not_keep_an_attempt_whose_inputs_were_made_again(sim):
    sim.connect("ash", cpus=2)
    batch = sim.submit_steps({"a": {"run": "x"}, "b": {"run": "x", "after": "a", "cpus": 2}})
    sim.finish(*sim.assigned())
    (stale,) = sim.assigned()
    sim.start(stale)
    sim.disconnect("ash")
    sim.advance(LOST_AFTER + 1)
    sim.connect("birch", cpus=1)
    sim.steer("redo", f"{batch}/a")
    sim.finish(*sim.assigned())

    sim.node_returns("ash", holding=[stale.id])
    assert sim.stops == [(stale.id, Reason.NODE_LOST)]
    assert [attempt.number for attempt in sim.assigned()] == [2]


def test_a_job_that_is_handed_back_gets_the_resources_of_its_next_attempt(sim):
    sim.connect("ash")
    sim.submit(memory={"expr": "attempt * G"})
    sim.disconnect("ash")
    sim.advance(LOST_AFTER + 1)

    sim.node_returns("ash", holding=[])  # The first attempt never reached the node.
    (attempt,) = sim.assigned()
    assert (attempt.number, attempt.demand.memory_bytes) == (1, 1 << 30)
