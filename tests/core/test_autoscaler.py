import pytest

from surefoot.core.explain import pools, waiting
from surefoot.core.nodes import lifecycle
from surefoot.core.pools import admin, launches
from surefoot.errors import BadInput
from surefoot.protocol import link
from surefoot.protocol.pools import Allocation
from surefoot.protocol.states import NodeState, Reason
from surefoot.spec.pools import PoolSpec


def why_of(sim, batch):
    step = sim.state.batches[int(batch)].steps[0]
    return waiting.why_step(sim.state, step, step.address)


def leave(sim, node):
    gone = link.KeeperExited(Reason.SHUT_DOWN, "it exited", True)
    sim.commit(lambda state: lifecycle.on_node_ended(state, state.nodes[node], gone))


def listing(sim, *allocations, pool="p"):
    listed, record = {each.node: each for each in allocations}, sim.state.pools[pool]
    accounts = dict.fromkeys(launches.nodes_to_diagnose(sim.state, record, listed), "")
    return sim.commit(lambda state: launches.on_listed(state, record, listed, accounts))


@pytest.mark.parametrize(
    ("jobs", "written", "expected"),
    [
        (5, {}, 3),
        (5, {"cpus": 2}, 5),
        (5, {"cpus": 0.5}, 2),
        (5, {"memory": "3G"}, 5),
        (1000, {}, 10),
        (1000, {"max_parallel": 3}, 2),
        (5, {"cpus": 3}, 0),
        (5, {"gpus": 1}, 0),
        (5, {"labels": "arch=arm"}, 0),
        (5, {"pool": "other"}, 0),
        (5, {"timeout": "59m"}, 0),
    ],
)
def test_it_launches_just_what_the_ready_jobs_would_fill_and_counts_what_is_starting(
    sim, jobs, written, expected
):
    sim.pool(node={"memory_bytes": 4 << 30, "lifetime_seconds": 3600})
    batch = sim.submit(jobs, **written)
    sim.advance(60)
    sim.restart()
    assert len(sim.launched()) == sim.state.pools["p"].launched == expected
    assert why_of(sim, batch).reason == ("nodes_starting" if expected else "no_node_fits")


def test_jobs_that_wait_for_others_or_are_paused_launch_nothing(sim):
    sim.pool(scale={"max": 0})
    steps = {"a": {"run": "x"}, "b": {"run": "x", "each": {"range": "1-50"}, "after": "a"}}
    sim.submit_steps(steps)
    sim.steer("pause", sim.submit(50))
    sim.pool()
    assert len(sim.launched()) == 1


@pytest.mark.parametrize(("seconds", "expected"), [(0.01, 1), (0.6, 2), (60, 10)])
def test_observed_run_times_decide_how_many_nodes_are_worth_having(sim, seconds, expected):
    sim.pool(scale={"max": 1})
    sim.submit(100)
    sim.boot()
    sim.finish(sim.assigned()[0], seconds=seconds)
    sim.pool()
    assert len(sim.launched()) == expected


def test_jobs_that_stop_being_quick_get_more_nodes(sim):
    sim.pool(scale={"max": 1})
    sim.submit(6)
    sim.boot()
    sim.finish(sim.assigned()[0], seconds=1.5)
    sim.pool()
    for attempt in sim.assigned():
        sim.start(attempt)
    assert len(sim.launched()) == 1
    sim.advance(20)
    assert len(sim.launched()) == 3


def test_the_cheapest_pool_that_suits_fills_first_and_gpus_are_kept_for_last(sim):
    sim.pool("dear", price_millionths=900)
    sim.pool("cheap", price_millionths=100, scale={"max": 2})
    sim.pool("gpu", node={"gpus": 1})
    sim.submit(6)
    assert [len(sim.launched(name)) for name in ("cheap", "dear", "gpu")] == [2, 1, 0]


def test_one_node_shows_what_an_unstated_size_is_and_then_a_misfit_launches_no_more(sim):
    sim.pool(scale={"idle_seconds": 5})
    batch = sim.submit(20, memory="100G")
    (node,) = sim.boot()
    sim.advance(6)
    leave(sim, node)
    sim.restart()
    assert sim.launched() == []
    assert "a node of pool p has 2 CPUs, 8G of memory" in why_of(sim, batch).evidence[0]
    listing(sim)
    sim.advance(launches.APPEAR_SECONDS + 2)
    listing(sim)
    sim.commit(lambda state: admin.resume(state, state.pools["p"]))
    assert len(sim.launched()) == 1


def test_a_job_that_is_too_large_for_every_pool_is_told_what_would_fit_the_largest(sim):
    sim.pool("a", cpus=1)
    sim.pool("b", cpus=4)
    why = why_of(sim, sim.submit(1, cpus="64"))
    assert why.message.endswith("needs 64 CPUs, and the largest node that it may use has 4 CPUs.")
    assert why.hint == "surefoot set 1/main --cpus 4"
    assert why_of(sim, sim.submit(1, cpus="2", pool="a")).hint == "surefoot set 2/main --cpus 1"
    assert why_of(sim, sim.submit(1, cpus="64", pool="c")).hint == "surefoot pool list"


def test_idle_nodes_drain_down_to_min_and_busy_ones_stay(sim):
    sim.pool(cpus=1, scale={"min": 2, "idle_seconds": 30})
    sim.submit(4)
    sim.boot()
    busy, *others = sim.assigned()
    sim.start(busy)
    for attempt in others:
        sim.finish(attempt, seconds=100)
    sim.advance(28)
    assert pools.states_in(sim.state.pools["p"]) == {"ready": 4}
    sim.advance(4)
    assert pools.states_in(sim.state.pools["p"]) == {"ready": 2, "draining": 2}
    assert busy.node.accepts_jobs and sim.stops == []


def test_the_plan_is_what_it_then_does(sim):
    sim.pool(scale={"max": 3})
    sim.state.hints.scale_at = 0.2
    sim.submit(9)
    (plan,) = pools.plan_views(sim.state)
    assert (plan.launch, sim.state.pools["p"].launched) == (3, 0)
    assert "it needs 2 more nodes, but its max is 3" in plan.evidence
    assert len(sim.launched()) == 3


def test_no_job_starts_that_would_outlast_its_node_and_the_node_drains_before_its_end(sim):
    sim.pool(scale={"max": 2, "idle_seconds": 9999})
    sim.submit()
    (old,) = sim.boot(seconds_left=1000)
    sim.start(first := sim.assigned()[0])
    sim.checking = False
    sim.advance(500)
    long, short = sim.submit(timeout="450s"), sim.submit(timeout="350s")
    assert (sim.assigned(long), len(sim.assigned(short)), len(sim.launched())) == ([], 1, 2)
    sim.advance(402)
    assert sim.state.nodes[old].shown_state is NodeState.DRAINING and first.stop is None


def test_an_idle_node_that_is_too_old_for_the_waiting_job_makes_way_at_once(sim):
    sim.pool(scale={"min": 1, "max": 1})
    (old,) = sim.boot(seconds_left=100)
    sim.advance(50)
    sim.submit(timeout="80s")
    sim.advance(1)
    assert sim.state.nodes[old].shown_state is NodeState.DRAINING


def test_a_job_moves_to_a_steady_pool_after_its_losses_and_holds_up_no_other(sim):
    sim.pool("spot", cpus=1, move_after=2, scale={"max": 1})
    sim.pool("steady", cpus=1)
    batch = sim.submit(3, pool="spot")
    for _ in range(2):
        assert sim.launched("steady") == []
        (node,) = sim.boot("spot")
        sim.start(sim.assigned()[0])
        sim.keeper_dies(node)
        listing(sim, pool="spot")
    sim.restart()
    sim.boot("spot")
    assert [(a.job.position, a.node.pool) for a in sim.assigned()] == [(1, "spot")]
    assert len(sim.boot("steady")) == 1
    assert sim.job(f"{batch}/main/1").state == "ready"
    assert (0, "steady") in [(a.job.position, a.node.pool) for a in sim.assigned()]


def test_with_no_steady_pool_a_job_stays_where_it_can_run(sim):
    sim.pool(move_after=1, scale={"max": 1})
    sim.submit()
    (node,) = sim.boot()
    sim.start(sim.assigned()[0])
    sim.keeper_dies(node)
    listing(sim)
    sim.boot()
    assert len(sim.assigned()) == 1


def test_a_launch_that_was_cut_short_by_a_crash_is_replaced_only_once_it_stays_missing(sim):
    sim.pool()
    sim.submit()
    (node,) = sim.launched()
    sim.commit(lambda state: launches.on_requesting(state, state.launch_of(state.nodes[node])))
    sim.restart()
    listing(sim)
    sim.advance(launches.APPEAR_SECONDS - 2)
    listing(sim)
    assert sim.launched() == [node]
    sim.advance(4)
    listing(sim)
    sim.advance(2)
    assert sim.launched() == ["p-t-2"]
    assert listing(sim, late := Allocation(node, "queued")) == [late]


def test_the_engines_first_refusal_is_an_obstacle_with_the_engines_words(sim):
    sim.pool()
    batch = sim.submit()
    (node,) = sim.launched()
    launch = sim.state.launch_of(sim.state.nodes[node])
    sim.commit(lambda state: launches.on_requesting(state, launch))
    sim.commit(lambda state: launches.on_refused(state, launch, "the account is closed"))
    (why,) = waiting.obstacles(sim.state, sim.state.batches[int(batch)].steps, None)
    assert why.reason is Reason.LAUNCH_FAILED and "the account is closed" in why.evidence[0]
    assert pools.why_pool(sim.state.pools["p"]).reason is Reason.LAUNCH_FAILED


def test_a_node_that_its_engine_says_has_ended_is_lost_at_once_unless_it_is_linked(sim):
    sim.pool()
    batch = sim.submit()
    (node,) = sim.boot()
    sim.start(sim.assigned()[0])
    listing(sim, ended := Allocation(node, "ended", "NODE_FAIL"))
    assert sim.status(batch).counts.running == 1
    sim.disconnect(node)
    assert listing(sim, ended) == [ended]
    assert "NODE_FAIL" in sim.job(f"{batch}/main/1").attempts[0].evidence[0]


def test_a_changed_pool_replaces_its_nodes_but_cannot_move_from_under_them(sim):
    sim.pool(scale={"min": 1})
    (old,) = sim.boot()
    sim.pool(scale={"min": 1, "max": 5}, price_millionths=1)
    assert sim.launched() == [old] and sim.state.nodes[old].accepts_jobs
    sim.pool(cpus=4, scale={"min": 1})
    assert len(sim.launched()) == 2 and not sim.state.nodes[old].accepts_jobs
    moved = PoolSpec(name="p", engine="ray")
    assert isinstance(sim.commit(lambda state: admin.apply(state, moved, "u", None)), BadInput)


@pytest.mark.parametrize(
    ("other_pool", "written", "expected"),
    [
        ({"node": {"memory_bytes": 700 << 20}}, {}, [200, 400, 700]),
        ({"node": {"memory_bytes": 8 << 30}}, {"pool": "p"}, [200, 300]),
        ({"node": {"memory_bytes": 8 << 30}, "cpus": 1}, {"cpus": 2}, [200, 300]),
        ({"node": {"memory_bytes": 8 << 30}, "projects": ("lab",)}, {}, [200, 300]),
        (
            {"node": {"memory_bytes": 8 << 30, "lifetime_seconds": 600}},
            {"timeout": "1h"},
            [200, 300],
        ),
        ({}, {}, [200, 300]),
    ],
)
def test_memory_grows_only_as_far_as_a_node_that_the_job_may_use(
    sim, other_pool, written, expected
):
    sim.project("lab")
    sim.connect("elsewhere", cpus=0, memory_bytes=64 << 30)
    sim.pool(node={"memory_bytes": 300 << 20}, scale={"min": 1})
    sim.boot()
    batch = sim.submit(memory="200M", max_memory="1G", **written)
    sim.pool("q", **other_pool)
    while sim.assigned():
        sim.finish(*sim.assigned(), Reason.OUT_OF_MEMORY)
        sim.advance(1)
        sim.boot("q")
    job = sim.job(batch)
    assert [attempt.memory_bytes >> 20 for attempt in job.attempts] == expected
    assert (job.state, job.reason) == ("failed", "out_of_memory")


@pytest.mark.parametrize(("jobs", "reason"), [(1, "out_of_memory"), (2, "node_lost")])
def test_an_allocation_that_is_killed_for_memory_is_blamed_on_its_job_if_it_had_only_one(
    sim, jobs, reason
):
    sim.pool()
    batch = sim.submit(jobs)
    (node,) = sim.boot()
    for attempt in sim.assigned():
        sim.start(attempt)
    sim.disconnect(node)
    listing(sim, Allocation(node, "ended", ran_out_of_memory=True))
    assert [each.reason for each in sim.job(f"{batch}/main/1").attempts] == [reason]
