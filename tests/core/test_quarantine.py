from surefoot.core.nodes import lifecycle
from surefoot.protocol import link
from surefoot.protocol.states import Reason


def run(sim, fails, only=("ash", "birch")):
    """Let every node end its attempts, turn by turn, until none is left on those nodes."""
    while attempts := [each for each in sim.assigned() if each.node.id in only]:
        for attempt in attempts:
            if attempt.recalled:
                sim.release(attempt)
            elif fails(attempt):
                sim.finish(attempt, Reason.EXIT_CODE, 1)
            else:
                sim.finish(attempt)


def on_ash(attempt):
    return attempt.node.id == "ash"


def quarantined(sim):
    return {node.id: node.saved.reason for node in sim.state.nodes.values() if node.saved.reason}


def two_nodes(sim):
    sim.join("ash")
    sim.join("birch")


def test_a_black_hole_is_quarantined_and_even_jobs_that_it_had_failed_for_good_succeed(sim):
    two_nodes(sim)
    steps = {
        "a": {"run": "x", "each": {"range": "1-30"}, "retries": 1},
        "b": {"run": "x", "after": "a"},
    }
    batch = sim.submit_steps(steps)
    run(sim, on_ash, only=["ash"])
    assert 0 < sim.status(batch).counts.failed < 3, (
        "its retries wait for birch, and so does the rest"
    )
    run(sim, on_ash)
    sim.restart()
    assert quarantined(sim) == {"ash": "fails_jobs"}
    assert sim.status(batch).counts.succeeded == 31
    assert "refunded" in [each.event for each in sim.history(batch)]


def test_a_batch_of_bad_jobs_quarantines_nothing_and_gets_no_more_tries(sim):
    two_nodes(sim)
    batch = sim.submit(20, retries=2)
    run(sim, lambda _: True)
    assert (quarantined(sim), sim.status(batch).counts.failed) == ({}, 20)
    assert {len(sim.job(f"{batch}/main/{n}").attempts) for n in range(1, 21)} == {3}


def test_jobs_that_fail_their_first_try_anywhere_quarantine_nothing(sim):
    sim.join("ash", cpus=8)
    sim.join("birch", cpus=8)
    batch = sim.submit(64, retries=1)
    run(sim, lambda attempt: attempt.number == 1)
    assert (quarantined(sim), sim.status(batch).counts.succeeded) == ({}, 64)


def test_retries_wait_for_a_busy_node_only_so_long(sim):
    sim.join("birch")
    sim.submit()
    sim.start(sim.assigned()[0])
    sim.join("ash")
    batch = sim.submit(10, retries=1)
    run(sim, on_ash, only=["ash"])
    assert sim.status(batch).is_live
    sim.checking = False
    sim.advance(302)
    run(sim, on_ash, only=["ash"])
    assert sim.status(batch).counts.failed == 10


def test_a_job_that_must_not_run_twice_gets_no_refund(sim):
    sim.join("ash", cpus=3)
    once, plain = sim.submit(2, on_lost="fail"), sim.submit()
    before, during = sim.assigned(once)
    sim.start(during)
    sim.start(other := sim.assigned(plain)[0])
    sim.finish(before, Reason.EXIT_CODE, 1)
    ill = link.Health(Reason.CHECK_FAILED, "its check exited with code 1")
    sim.commit(lambda state: lifecycle.on_health(state, state.nodes["ash"], ill))
    for attempt in (during, other):
        sim.finish(attempt, Reason.EXIT_CODE, 1)
    assert (sim.status(once).counts.failed, sim.status(plain).counts.ready) == (2, 1)


def test_a_job_that_ruins_every_node_that_it_meets_still_ends(sim):
    batch, full = sim.submit(), link.Health(Reason.SCRATCH_FULL, "it is full")
    for number in range(5):
        sim.join(name := f"node{number}")
        sim.start(attempt := sim.assigned()[0])
        sim.commit(lambda state, name=name: lifecycle.on_health(state, state.nodes[name], full))
        sim.finish(attempt, Reason.EXIT_CODE, 1)
    assert sim.job(f"{batch}/main/1").reason == "exit_code"
