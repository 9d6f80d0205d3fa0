"""`set --first`: chosen jobs start before the rest of their batch, and before nobody else's."""

from surefoot.core.explain import waiting
from surefoot.errors import BadInput
from surefoot.protocol.link import Released
from surefoot.protocol.projects import Allotment
from surefoot.protocol.states import Reason
from tests.core.test_own_resources import listed, submit_sized  # noqa: F401


def pull(sim, address, frames=None, first="true", **settings):
    return sim.steer(
        "set", address, where=[f"i={frames}"] if frames else [], first=first, **settings
    )


def name_of(attempt):
    return f"{attempt.job.step.name}/{attempt.job.position + 1}"


def run(sim, jobs, seconds=5.0):
    """Finish the oldest attempts one by one, and list them."""
    names = []
    for _ in range(jobs):
        attempt = min(sim.assigned(), key=lambda each: each.id)
        names.append(name_of(attempt))
        sim.finish(attempt, seconds=seconds)
    return names


def test_chosen_jobs_start_first_with_or_without_rows_after_a_restart_and_a_retry(sim):
    batch = sim.submit(10**9, retries=1)
    sim.connect(cpus=3)
    sim.keeper_dies()  # Jobs 1 to 3 now have rows, and would be next.
    assert pull(sim, batch, "3,500-501,999999999")[1] == 4
    sim.restart()
    sim.connect("birch", cpus=1)
    assert run(sim, 1) == ["main/3"]
    sim.finish(sim.assigned()[0], Reason.EXIT_CODE, 1)
    assert run(sim, 5) == ["main/500", "main/501", "main/999999999", "main/1", "main/2"]
    entries = [each.message for each in sim.history(f"{batch}/main/501") if each.event == "set"]
    assert entries == ["4 jobs pulled to the front"]


def test_chosen_jobs_bring_their_producers_and_pass_their_batchs_more_urgent_steps(sim):
    frames = {"each": {"range": "1-9"}}
    batch = sim.submit_steps(
        {
            "urgent": {"run": "a", "priority": 9, **frames},
            "render": {"run": "b", **frames},
            "comp": {"run": "c", "after_each": "render", **frames},
        }
    )
    pull(sim, f"{batch}/comp", "7-8")
    sim.connect(cpus=1)
    assert run(sim, 5) == ["render/7", "render/8", "comp/7", "comp/8", "urgent/1"]


def test_chosen_jobs_pass_no_other_user_and_no_batch_of_higher_priority(sim):
    sim.connect(cpus=1)
    chosen, others = sim.submit(100), sim.submit(100, user="bob")
    pull(sim, chosen, "50-100")
    owners = []
    for _ in range(10):
        owners.append(sim.assigned()[0].job.step.submitter)
        sim.advance(2)
        sim.finish(sim.assigned()[0])
    assert owners.count("bob") == 5
    sim.steer("pause", others)
    urgent = sim.submit(2, priority=1)
    run(sim, 1)
    assert sim.assigned(urgent)


def test_prefetched_jobs_are_recalled_and_wait_behind_the_chosen_ones(sim):
    sim.connect(cpus=1)
    batch = sim.submit(1000)
    run(sim, 1, seconds=0.05)
    running, *prefetched = sim.assigned()
    pull(sim, batch, "900-901")
    assert prefetched
    assert [each.recalled for each in (running, *prefetched)] == [False] + [True] * len(prefetched)
    sim.report("ash", *(Released(each.id) for each in prefetched))
    assert run(sim, 4, seconds=0.05) == ["main/2", "main/900", "main/901", "main/3"]


def test_jobs_are_recalled_for_a_chosen_job_that_becomes_ready_later(sim):
    sim.connect(cpus=2)
    steps = {"slow": {"run": "a"}, "main": {"run": "b", "each": {"range": "1-1000"}}}
    batch = sim.submit_steps(steps | {"last": {"run": "c", "after": "slow"}})
    pull(sim, f"{batch}/last")
    slow, quick = sim.assigned()
    sim.finish(quick, seconds=0.05)
    prefetched = [each for each in sim.assigned() if each.prefetched_at is not None]
    sim.finish(slow)
    assert prefetched
    assert all(each.recalled for each in prefetched)


def test_small_jobs_do_not_refill_the_nodes_that_large_chosen_jobs_wait_for(sim, submit_sized):  # noqa: F811
    for name in ("ash", "birch"):
        sim.connect(name, cpus=2)
    sim.connect("small", cpus=1)
    batch = submit_sized(*listed("millicpus", [1] * 10 + [64, 2, 2], 1000))
    pull(sim, batch, "11-13")
    run(sim, 5)
    held = {each.node.id: name_of(each) for each in sim.assigned()}
    assert held == {"ash": "sized/12", "birch": "sized/13", "small": "sized/6"}
    # The job that fits nowhere holds up nobody.
    run(sim, 3)
    assert len(sim.assigned()) == 4


def test_a_wide_chosen_job_is_not_starved_under_a_ceiling(sim):
    sim.project("lab", local=Allotment(0, 2000))
    sim.connect(cpus=8)
    narrow = {"run": "a", "each": {"range": "1-99"}, "priority": 1}
    batch = sim.submit_steps({"narrow": narrow, "wide": {"run": "b", "cpus": 2}}, "lab")
    pull(sim, f"{batch}/wide")
    run(sim, 1)
    step = sim.state.batches[int(batch)].steps[0]
    assert "go first in its batch" in waiting.why_step(sim.state, step, "it").message
    assert run(sim, 2) == ["narrow/2", "wide/1"]


def test_a_choice_can_be_undone_and_a_refused_request_changes_nothing(sim):
    batch = sim.submit(9)
    assert isinstance(pull(sim, batch, "5", priority=3), BadInput)
    assert isinstance(pull(sim, batch, "5", first="yes"), BadInput)
    pull(sim, batch, "7-9")
    assert pull(sim, batch, "1-8", first="false")[1] == 2
    sim.connect(cpus=1)
    assert run(sim, 2) == ["main/9", "main/1"]


def test_a_job_behind_the_chosen_ones_is_not_promised_the_first_start(sim):
    sim.connect(cpus=1)
    sim.submit(1, user="bob")
    batch = sim.submit(9)
    pull(sim, batch, 9)

    assert "its step is next in line" in sim.why(f"{batch}/main/1").message
