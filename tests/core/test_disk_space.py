import pytest

from surefoot.core.explain import waiting
from surefoot.core.nodes import disk_space
from surefoot.protocol import link

GIGABYTE = 1 << 30


def refuse(sim, attempt, needed_gigabytes, free_gigabytes=1):
    refusal = link.NoRoom(attempt.id, needed_gigabytes * GIGABYTE, free_gigabytes * GIGABYTE)
    sim.commit(lambda state: disk_space.on_no_room(state, attempt.node, refusal))


def places(sim):
    return {attempt.job.position: attempt.node.id for attempt in sim.assigned()}


def test_a_job_that_fits_on_no_disk_holds_up_no_other(sim):
    sim.connect("ash", cpus=1)
    sim.submit(3)
    refuse(sim, sim.assigned()[0], 100)
    refuse(sim, sim.assigned()[0], 5)
    assert places(sim) == {2: "ash"}

    sim.connect("birch", cpus=1)
    assert places(sim) == {2: "ash", 1: "birch"}
    sim.finish(next(each for each in sim.assigned() if each.node.id == "birch"))
    refuse(sim, next(each for each in sim.assigned() if each.node.id == "birch"), 100, 10)
    assert places(sim) == {2: "ash"}

    (step,) = sim.state.batches[1].steps
    why = waiting.why_step(sim.state, step, step.address)
    assert why.reason == "no_node_fits" and "100G of disk" in why.message, why


def test_a_refusal_uses_no_retry_and_a_restart_asks_the_node_again(sim):
    sim.connect(cpus=1)
    sim.submit(on_lost="fail")
    refuse(sim, sim.assigned()[0], 5)
    assert sim.assigned() == []
    sim.restart()
    sim.connect(cpus=1)
    assert [attempt.number for attempt in sim.assigned()] == [1]


def test_a_pool_launches_no_more_nodes_for_a_job_that_a_new_one_had_no_room_for(sim):
    sim.pool(scale={"max": 5})
    sim.submit()
    sim.advance(2)
    sim.boot()
    refuse(sim, sim.assigned()[0], 5)
    sim.advance(10)
    assert sim.state.pools["p"].launched == 1
    (step,) = sim.state.batches[1].steps
    assert "rules out pool p" in waiting.why_step(sim.state, step, step.address).message


@pytest.mark.parametrize("other_is_impaired", [False, True])
def test_an_impaired_node_gives_a_job_back_only_to_a_node_that_is_well(sim, other_is_impaired):
    sim.connect("ash", cpus=1)
    sim.submit()
    sim.connect("birch", cpus=1)
    (attempt,) = sim.assigned()

    def impair(state):
        state.nodes["ash"].contact.impaired_by = "has no space left"
        state.nodes["birch"].contact.impaired_by = (
            "has no space left" if other_is_impaired else None
        )

    sim.commit(impair)
    assert attempt.recalled is not other_is_impaired
    sim.release(attempt)
    assert places(sim) == {0: "ash" if other_is_impaired else "birch"}
