"""Ceilings and guarantees that count GPUs."""

from surefoot.core.explain import waiting
from surefoot.protocol import codec, release_0_1
from surefoot.protocol.projects import Allotment
from tests.core.test_own_resources import listed, running, submit_sized  # noqa: F401
from tests.core.test_tenancy import why_of


def obstacles_of(sim, batch):
    return waiting.obstacles(sim.state, sim.state.batches[int(batch)].steps, None)


def stopping(sim):
    return [each.job.step.batch.id for each in sim.assigned() if each.stop]


def test_a_gpu_ceiling_holds_back_only_jobs_that_need_gpus(sim):
    sim.project("lab", local=Allotment(ceiling_gpus=3))
    sim.connect(cpus=8, gpus=8)
    capped, too_wide, plain = (sim.submit(4, "lab", gpus=count) for count in (2, 4, 0))
    assert [len(sim.assigned(each)) for each in (capped, too_wide, plain)] == [1, 0, 4]
    sim.restart()
    sim.connect()
    numbers = "a ceiling of 3 GPUs in pool local, and is using 2. The job needs 2 GPUs."
    assert (why_of(sim, capped).message.endswith(numbers), obstacles_of(sim, capped)) == (True, [])
    (never,) = obstacles_of(sim, too_wide)
    assert "needs 4 GPUs. The job cannot start until an admin raises the ceiling" in never.message

    sim.project("lab", local=Allotment(ceiling_gpus=0))
    sim.submit(1, "lab")
    assert len(sim.assigned()) == 6


def test_a_gpu_ceiling_applies_to_each_jobs_own_size(sim, submit_sized):  # noqa: F811
    sim.project("lab", local=Allotment(ceiling_gpus=2))
    sim.connect(cpus=8, gpus=8)
    batch = submit_sized(*listed("gpus", [3, 1, 1, 1]), project="lab")
    assert running(sim) == [1, 2]
    step = sim.state.batches[int(batch)].steps[0]
    assert "cannot start until" in waiting.why_job(sim.state, step, step.jobs[0], "it").message


def test_a_gpu_guarantee_preempts_only_the_jobs_that_hold_what_it_needs(sim):
    sim.project("owed", local=Allotment(guarantee_gpus=3))
    sim.project("safe", local=Allotment(guarantee_gpus=2))
    sim.connect(cpus=6, gpus=4)
    for project, jobs, gpus in (("safe", 2, 1), ("other", 2, 1), ("other", 2, 0)):
        for attempt in sim.assigned(sim.submit(jobs, project, gpus=gpus, preemptible=True)):
            sim.start(attempt)
        sim.advance(2)
    sim.submit(4, "owed")
    assert stopping(sim) == []
    owed = sim.submit(4, "owed", gpus=1)
    assert stopping(sim) == [2, 2]
    assert "3 GPUs below its guarantee" in " ".join(why_of(sim, owed).evidence)
    for attempt in sim.assigned("2"):
        sim.finish(attempt, "preempted")
    assert (len(sim.assigned(owed)), stopping(sim)) == (2, [])


def test_nothing_is_preempted_for_jobs_that_the_other_ceiling_would_hold_back(sim):
    sim.project("owed", local=Allotment(guarantee_millicpus=4000, ceiling_gpus=1))
    sim.connect(cpus=4, gpus=4)
    sim.submit(4, "other", preemptible=True)
    sim.submit(4, "owed", gpus=1)
    assert stopping(sim) == [1]


def test_a_pool_launches_nothing_beyond_a_gpu_ceiling_and_why_names_the_ceiling(sim):
    sim.pool(cpus=8, node={"gpus": 4})
    sim.project("lab", p=Allotment(ceiling_gpus=3))
    too_wide = sim.submit(1, "lab", gpus=4)
    assert (sim.launched(), [each.reason for each in obstacles_of(sim, too_wide)]) == (
        [],
        ["ceiling"],
    )
    sim.submit(100, "lab", gpus=1)
    assert len(sim.launched()) == 1


def test_quotas_without_gpus_still_load_and_an_old_client_is_not_sent_gpus():
    old = b'{"guarantee_millicpus":1000,"ceiling_millicpus":null,"is_kept":false}'
    assert codec.decode(old, Allotment) == Allotment(1000)
    assert codec.encode(release_0_1.downgraded(Allotment(1000, ceiling_gpus=2))) == old


def test_a_job_that_no_node_could_hold_does_not_blame_the_ceiling(sim):
    sim.connect(cpus=4, gpus=4)
    sim.project("film", local=Allotment(ceiling_gpus=1))
    batch = sim.submit(project="film", gpus=9)

    assert "it needs 9 GPUs, and the only node has 4 GPUs" in sim.why(batch).message
