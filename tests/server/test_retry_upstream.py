"""Which jobs a retry cannot run, checked against what a retry really does."""

from surefoot.ledger.addresses import resolve
from surefoot.protocol.states import Action, Reason
from surefoot.protocol.views import Steer
from surefoot.server.batches import control, retry_upstream

THREE = {"run": "true", "each": {"range": "1-3"}}
CHAIN = {
    "a": THREE,
    "b": {**THREE, "after_each": "a"},
    "c": {**THREE, "after_each": "b"},
    "join": {"run": "true", "after": "c"},
}


def run_all(sim, *failing):
    while attempts := sim.assigned():
        job = attempts[0].job
        if f"{job.step.address}/{job.position + 1}" in failing:
            sim.finish(attempts[0], Reason.EXIT_CODE, 1)
        else:
            sim.finish(attempts[0])
        sim.commit()  # A batch learns in the next round that an earlier batch has ended.
        sim.commit()


def obstacles(sim, address, sees=lambda project: True):
    upstream = retry_upstream.upstream_of(resolve(sim.reader, address), sim.reader)
    failures = retry_upstream.failures(sim.reader, upstream, sees)
    return upstream.blocked, [(each.example, each.count) for each in failures]


def retry_with_upstream(sim, address):
    scope = resolve(sim.reader, address)
    causes = retry_upstream.upstream_of(scope, sim.reader).causes
    for each in retry_upstream.one_for_each_batch([*causes, scope]):
        sim.transact(lambda tx, s=each: control.apply(tx, Action.RETRY, s, Steer(), None, "ada"))


def test_a_retry_names_only_the_root_failures_that_its_own_jobs_need(sim):
    sim.connect()
    sim.submit_steps(CHAIN)
    run_all(sim, "1/a/1", "1/b/2")
    assert obstacles(sim, "1") == obstacles(sim, "1/a") == (0, [])
    assert obstacles(sim, "1/c/1") == (1, [("1/a/1", 1)])
    assert obstacles(sim, "1/b") == (1, [("1/a/1", 1)])
    assert obstacles(sim, "1/join") == (1, [("1/a/1", 1), ("1/b/2", 1)])

    retry_with_upstream(sim, "1/c/1")
    assert obstacles(sim, "1/c") == (1, [("1/b/2", 1)])
    run_all(sim)
    assert [sim.job(f"1/c/{n}").state for n in "123"] == ["succeeded", "skipped", "succeeded"]


def test_a_job_that_was_cancelled_on_the_way_is_retried_too(sim):
    sim.connect()
    sim.submit_steps(CHAIN)
    sim.steer("cancel", "1/b/1")
    run_all(sim, "1/a/1")
    assert obstacles(sim, "1/join") == (1, [("1/a/1", 1), ("1/b/1", 1)])
    retry_with_upstream(sim, "1/join")
    run_all(sim)
    assert sim.status("1").state == "succeeded"


def test_a_retry_reaches_back_through_every_earlier_batch(sim):
    sim.connect()
    sim.submit()
    sim.submit_steps({"only": {"run": "true"}}, after=(1,))
    sim.submit_steps(CHAIN, after=(2,))
    run_all(sim, "1/main/1")
    assert obstacles(sim, "3") == (10, [("1/main/1", 1)])
    assert obstacles(sim, "3", sees=lambda project: False) == (10, [])
    retry_with_upstream(sim, "3/c/2")
    run_all(sim)
    assert sim.job("3/c/2").state == "succeeded"


def test_a_live_batch_waits_again_for_an_earlier_batch_that_is_retried(sim):
    sim.connect(cpus=1)
    sim.submit()
    sim.submit()
    sim.submit_steps({"only": {"run": "true"}}, after=(1, 2))
    sim.finish(sim.assigned("1")[0], Reason.EXIT_CODE, 1)
    sim.steer("retry", "1")
    sim.finish(sim.assigned("2")[0])
    run_all(sim)
    assert sim.status("3").state == "succeeded"
