import pytest

from surefoot.protocol.projects import Budget, ProjectChange
from surefoot.protocol.states import Reason
from surefoot.server.automation.sender import add_to_history
from surefoot.server.routes.projects import change_project
from surefoot.spec.notify import Event, Notify
from tests.support.simulation import STUCK_AFTER

LONG = 2 * STUCK_AFTER


def submit(sim, jobs=1, name="shot", to="chat", on=None, **written):
    step = {"run": "true", "each": {"range": f"1-{jobs}"}, **written}
    return sim.submit_steps({"main": step}, keys={"name": name, "notify": {"to": to, "on": on}})


def messages(sim):
    return sim.reader.notifications.unsent(after=0)


def events(sim):
    return [row.event for row in messages(sim)]


def fail(sim):
    sim.finish(sim.assigned()[0], Reason.EXIT_CODE, 3)


def test_only_the_first_job_that_fails_for_good_is_reported_even_across_a_restart(sim):
    sim.connect(cpus=1)
    submit(sim, 3, retries=1)
    fail(sim)
    assert events(sim) == []
    fail(sim)
    (first,) = messages(sim)
    assert (first.title, first.tone) == ("Batch 1 (shot) has a failed job", "failure")
    assert first.body.splitlines() == [
        "3 jobs: 2 ready, 1 failed.",
        "1 job failed: exited with code 3, such as 1/main/1.",
        "Project default, submitted by ada.",
        "Next: surefoot why 1/main/1",
    ]

    sim.restart()
    sim.connect(cpus=1)
    while sim.assigned():
        fail(sim)
    assert events(sim) == ["first_failure", "ended"]
    assert messages(sim)[1].body.startswith("3 jobs: 3 failed.")


def test_ten_thousand_jobs_that_fail_at_once_make_one_message(sim):
    submit(sim, 10_000, on="first_failure", queue_timeout="1s")
    sim.advance(4)
    (only,) = messages(sim)
    assert only.body.startswith("10,000 jobs: 10,000 failed.")


def test_retrying_an_ended_batch_arms_every_event_again_and_retrying_a_live_one_does_not(sim):
    sim.connect(cpus=1)
    batch = submit(sim, 2)
    fail(sim)
    sim.steer("retry", batch)
    while sim.assigned():
        fail(sim)
    assert events(sim) == ["first_failure", "ended"]

    sim.steer("pause", batch)  # This loads the ended batch, and must not end it a second time.
    sim.restart()
    sim.connect(cpus=1)
    sim.steer("retry", batch)
    fail(sim)
    sim.finish(*sim.assigned())
    assert events(sim) == ["first_failure", "ended"] * 2
    assert messages(sim)[-1].body.startswith("2 jobs: 1 succeeded, 1 failed.")


def test_a_cancel_is_no_failure_and_the_end_waits_for_the_jobs_to_stop(sim):
    sim.connect(cpus=1)
    batch = submit(sim, 2)
    sim.start(running := sim.assigned()[0])
    sim.steer("cancel", batch)
    assert events(sim) == []
    sim.finish(running, Reason.CANCELLED)
    assert [row.title for row in messages(sim)] == ["Batch 1 (shot) has ended: cancelled"]


def test_a_destination_that_both_a_batch_and_its_project_name_gets_one_message(sim):
    change = ProjectChange(notify=Notify(("chat", "lead@lab.test"), (Event.ENDED,)))
    sim.transact(lambda tx: change_project(tx, "default", change))
    sim.restart()
    sim.connect()
    submit(sim, to=["chat", "ADA@lab.test"])
    sim.finish(*sim.assigned())
    assert [row.destination for row in messages(sim)] == ["chat", "ada@lab.test", "lead@lab.test"]


def test_a_submission_that_attaches_to_a_live_batch_adds_its_destinations(sim):
    assert submit(sim, to="ada@lab.test") == submit(sim, to="bo@lab.test")
    sim.restart()
    sim.steer("cancel", "1")
    assert [row.destination for row in messages(sim)] == ["ada@lab.test", "bo@lab.test"]


def test_a_delivery_in_the_history_does_not_make_fetched_outputs_count_as_unfetched(sim):
    sim.steer("cancel", submit(sim))
    sim.transact(lambda tx: tx.ledger.batches.wait_for_client(1))
    sim.transact(lambda tx: tx.ledger.batches.mark_published_by_client(1))
    sim.transact(lambda tx: add_to_history(tx, 1, "notified", "ended to chat"))
    assert [bool(row.awaits_client) for row in sim.reader.retention.batch_ages()] == [False]
    assert events(sim) == ["ended"]


def no_node_fits(sim):
    sim.connect(cpus=1)


def no_budget(sim):
    sim.connect(cpus=2)
    sim.project("default", budget=Budget(0))


def paused_pool(sim):
    sim.pool()
    sim.state.pools["p"].failures = 100
    sim.commit(lambda state: state.record_pool(state.pools["p"], "paused", "its nodes failed"))


@pytest.mark.parametrize(
    ("cause", "words"),
    [
        (lambda sim: None, "no node is accepting jobs"),
        (no_node_fits, "it needs 2 CPUs, and the only node has 1 CPU"),
        (no_budget, "budget"),
        (paused_pool, "pool p could run it, but is paused"),
    ],
)
def test_a_batch_is_reported_once_when_it_has_long_needed_a_person(sim, cause, words):
    cause(sim)
    submit(sim, cpus=2)
    sim.advance(STUCK_AFTER - 2)
    assert events(sim) == []
    sim.advance(LONG)
    sim.restart()
    sim.advance(LONG)
    (only,) = messages(sim)
    assert only.title == "Batch 1 (shot) is stuck"
    assert words in only.body


def test_a_batch_that_is_queued_paused_delayed_or_partly_running_is_not_stuck(sim):
    sim.connect(cpus=1)
    submit(sim, name="delayed", retries=1, retry_delay="1h")
    fail(sim)
    steps = {"fits": {"run": "true"}, "too_large": {"run": "true", "cpus": 9}}
    sim.submit_steps(steps, keys={"name": "running", "notify": {"to": "chat"}})
    sim.start(*sim.assigned())
    sim.submit_steps(steps, keys={"name": "queued", "notify": {"to": "chat"}})
    sim.steer("pause", submit(sim, name="paused", cpus=9))
    sim.advance(LONG)
    assert events(sim) == []

    sim.finish(*sim.assigned())
    sim.advance(LONG)
    assert [row.title for row in messages(sim)] == ["Batch 2 (running) is stuck"]


def test_a_batch_that_ran_again_and_is_stuck_again_is_reported_again(sim):
    submit(sim, 2)
    sim.advance(LONG)
    sim.connect(cpus=1)
    sim.keeper_dies()
    sim.advance(LONG)
    assert events(sim) == ["stuck", "stuck"]


def test_a_batch_name_makes_no_mention_link_or_header_and_shows_no_password(sim):
    name = "<!all> @here &lt; [a](https://u:hunter2@x.test) =?utf-8?q?=0A?="
    sim.steer("cancel", submit(sim, name=name, to=["chat", "ada@lab.test"]))
    chat, mail = (row.title for row in messages(sim))
    assert not [each for each in ("<", ">", "@", "&", "](", "://") if each in chat]
    assert "<!all> @here" in mail
    assert not [each for each in ("=?", "hunter2") if each in chat + mail]
