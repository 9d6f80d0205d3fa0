"""What selectors match, and what actions with selectors change, on the real core and ledger."""

import asyncio
import sqlite3
from contextlib import closing
from functools import partial

import pytest

from surefoot.errors import BadInput
from surefoot.ledger.addresses import resolve
from surefoot.ledger.drivers.base import migrations
from surefoot.ledger.selection import Selector
from surefoot.protocol import link
from surefoot.protocol.selection import SelectionQuery
from surefoot.protocol.states import Action, JobState, Reason
from surefoot.protocol.views import Move, Steer
from surefoot.server.auth.permissions import Permissions
from surefoot.server.batches import (
    control_in_slices,
    control_preview,
    previewed_jobs,
    selected_lists,
    skipped_dependants,
)
from surefoot.server.batches.move import move
from surefoot.server.caller import OWNER

DAY = 86_400
FAILED = [JobState.FAILED]
CHAIN = {
    "a": {"run": "true", "each": {"range": "1-4"}},
    "b": {"run": "true", "each": {"range": "1-4"}, "after_each": "a"},
}


class Rounds:
    """Stands in for the commit queue. It can stop after some rounds, as a killed server does."""

    def __init__(self, sim, dies_after=None):
        self.sim, self.dies_after, self.count = sim, dies_after, 0

    async def request(self, decide, _may_use_reserve):
        if self.count == self.dies_after:
            raise ConnectionResetError
        self.count += 1
        return self.sim.transact(decide)

    def post(self, event):
        self.sim.transact(event)


def let_days_pass(sim, days):
    sim.wall += days * DAY
    sim.state.wall = sim.wall


def fail(sim, *attempts):
    for attempt in attempts:
        sim.finish(attempt, Reason.EXIT_CODE, 1)


def found(sim, **fields):
    return [
        sim.reader.specs.step(searched.step.id).address(position)
        for searched, matches in selected_lists.find_jobs(sim.reader, Selector(**fields))
        for jobs in matches
        for position in jobs.positions
    ]


def preview(sim, action, **fields):
    query = SelectionQuery(**fields)
    selector = Selector(
        addresses=query.addresses.split(",") if query.addresses else (),
        user=query.user,
        nodes=query.node and {query.node},
    )
    selector = control_preview.with_states(Action(action), query, selector)
    return list(control_preview.previews(sim.reader, Action(action), query, selector))


def act(sim, action, batch, key=None, rounds=None):
    whole = resolve(sim.reader, str(batch.id))
    scope = previewed_jobs.scope_to_change(sim.reader, Action(action), whole, batch)
    narrow = partial(previewed_jobs.still_matching, Action(action), batch)
    applied = control_in_slices.apply(
        rounds or Rounds(sim),
        Action(action),
        lambda: scope,
        Steer(),
        key,
        "olga",
        narrow if batch.states else None,
    )
    return asyncio.run(applied)[1]


def states(sim, step):
    return [sim.job(f"{step}/{n}").state for n in range(1, sim.status(step).total + 1)]


def test_a_job_is_found_by_when_it_last_failed_and_not_by_its_batchs_age(sim):
    sim.connect(cpus=4)
    sim.submit(4)
    fail(sim, *sim.assigned()[:3])
    let_days_pass(sim, 7)
    sim.steer("retry", "1/main/2")
    sim.steer("retry", "1/main/3")
    fail(sim, *(each for each in sim.assigned() if each.job.position in (1, 3)))
    yesterday = sim.wall - DAY

    assert found(sim, states=FAILED, since=yesterday) == ["1/main/2", "1/main/4"]
    assert found(sim, states=FAILED, before=yesterday) == ["1/main/1"]
    assert found(sim, since=yesterday) == ["1/main/2", "1/main/4"]
    assert found(sim, before=yesterday) == ["1/main/1", "1/main/3"]


def test_a_failure_without_an_attempt_has_its_own_time(sim):
    sim.submit(2, queue_timeout="1s")
    let_days_pass(sim, 7)
    sim.advance(4)

    assert sim.job("1/main/1").attempts == []
    assert found(sim, states=FAILED, since=sim.wall - 60) == ["1/main/1", "1/main/2"]


def test_a_job_is_on_the_node_of_its_last_attempt_unless_it_is_queued(sim):
    sim.connect("ash", cpus=4)
    sim.submit(4)
    first, second, third, fourth = sim.assigned()
    sim.finish(first)
    fail(sim, second)
    sim.start(third)
    sim.steer("pause", "1")
    sim.finish(fourth, Reason.NODE_LOST)

    assert found(sim, nodes={"ash"}) == ["1/main/1", "1/main/2", "1/main/3"]
    assert found(sim, nodes={"birch"}) == []


@pytest.mark.sqlite_only
def test_finding_recent_failures_reads_nothing_of_the_older_history(sim):
    def instructions():
        counted = []
        connection = sim.ledger._database._connection
        connection.set_progress_handler(lambda: counted.append(1), 1)
        assert len(found(sim, states=FAILED, since=sim.wall - DAY)) == 1
        connection.set_progress_handler(None, 1)
        return len(counted)

    def add_history(batches, jobs):
        for _ in range(batches):
            batch = sim.submit(jobs)
            for number, attempt in enumerate(sim.assigned()):
                sim.finish(attempt, *((Reason.EXIT_CODE, 1) if number % 2 == 0 else ()))
        let_days_pass(sim, 7)
        sim.steer("retry", f"{batch}/main/1")
        fail(sim, *sim.assigned())

    sim.checking = False
    sim.connect(cpus=100)
    add_history(1, 2)
    instructions()
    few = instructions()
    add_history(20, 2)
    add_history(1, 100)
    instructions()

    assert instructions() < 1.2 * few


def test_a_batch_is_selected_by_its_own_state_or_by_a_failed_job(sim):
    sim.connect(cpus=3)
    sim.submit(1)
    sim.finish(*sim.assigned())
    let_days_pass(sim, 7)
    sim.submit(2, user="bob")
    fail(sim, sim.assigned()[0])
    sim.submit(1)
    sim.steer("pause", "3")

    def batches(*wanted, limit=20, **fields):
        return selected_lists.find_batches(sim.reader, Selector(**fields), wanted, limit)

    assert batches("failed") == batches("running") == batches(user="bob") == ([2], False)
    assert batches("paused", "succeeded") == ([1, 3], False)
    assert batches(since=sim.wall - DAY) == ([2, 3], False)
    assert batches(before=sim.wall - DAY) == ([1], False)
    assert batches(limit=0) == ([2, 3], True)


def test_retrying_failures_brings_back_their_dependants_but_nothing_that_a_user_set_aside(sim):
    sim.connect(cpus=4)
    sim.submit_steps(CHAIN)
    first, second, third, fourth = sim.assigned()
    sim.steer("skip", "1/b/2")
    sim.steer("cancel", "1/a/4")
    sim.finish(fourth, Reason.CANCELLED)
    fail(sim, first, second, third)
    sim.steer("skip", "1/a/3")

    assert act(sim, "retry", *preview(sim, "retry", user="ada")) == 2
    while sim.assigned():
        sim.finish(sim.assigned()[0])

    assert states(sim, "1/a") == ["succeeded", "succeeded", "skipped", "cancelled"]
    assert states(sim, "1/b") == ["succeeded", "skipped", "skipped", "skipped"]
    (plain,) = preview(sim, "retry", addresses="1")
    assert "2 jobs of 1 that someone skipped on purpose" in plain.warnings[0]


def test_retrying_all_failures_brings_back_the_jobs_that_max_failures_cancelled(sim):
    sim.connect(cpus=1)
    sim.submit(4, max_failures=2)
    sim.steer("cancel", "1/main/4")
    for _ in range(2):
        fail(sim, sim.assigned()[0])

    assert [each.jobs for each in preview(sim, "retry", addresses="1/main/1", state="failed")] == [
        1
    ]
    assert act(sim, "retry", *preview(sim, "retry", state="failed")) == 3
    assert states(sim, "1/main") == ["ready", "ready", "ready", "cancelled"]


def test_an_action_changes_only_jobs_that_were_shown_and_that_still_match(sim):
    sim.connect("ash", cpus=3)
    sim.submit(3)
    moved, stays, starts_later = sim.assigned()
    sim.start(moved)
    sim.start(stays)
    (shown,) = preview(sim, "cancel", node="ash")
    sim.start(starts_later)
    sim.connect("birch")
    sim.commit(lambda state: setattr(state.nodes["ash"].derived, "closing", True))
    sim.finish(moved, Reason.NODE_LOST)
    sim.start(*sim.state.nodes["birch"].attempts.values())

    assert (shown.jobs, act(sim, "cancel", shown)) == (2, 1)
    assert sim.stops == [(stays.id, Reason.CANCELLED)]


def test_a_cancel_of_whole_steps_is_refused_if_it_would_take_more_than_was_shown(sim):
    sim.submit(3)
    sim.steer("skip", "1/main/1")
    (shown,) = preview(sim, "cancel", user="ada")
    sim.steer("retry", "1")

    with pytest.raises(BadInput, match="now has 3 unfinished jobs, but the preview counted 2"):
        act(sim, "cancel", shown)


def test_an_action_leaves_a_batch_alone_that_has_moved_since_the_preview(sim):
    sim.project("new")
    batch = sim.submit(3, "old")
    (shown,) = preview(sim, "cancel", project="old")
    sim.transact(lambda tx: move(tx, int(batch), Move("new"), Permissions(tx.ledger, OWNER), None))

    with pytest.raises(BadInput, match="has moved to project new"):
        act(sim, "cancel", shown)


def test_cancelling_a_users_whole_batch_is_like_cancelling_its_address(sim):
    sim.connect(cpus=1)
    steps = {
        "done": {"run": "true"},
        "work": {"run": "true", "each": {"range": "1-1000000"}, "after": "done", "cpus": 9},
        "tidy": {"run": "true", "after": "work", "always": True},
    }
    sim.submit_steps(steps)
    sim.submit(5, user="bob", cpus=9)
    sim.finish(*sim.assigned())

    assert act(sim, "cancel", *preview(sim, "cancel", user="ada")) == 1_000_000
    assert sim.status("1").state == "cancelling"
    sim.finish(*sim.assigned())
    assert (sim.status("1").state, sim.job("1/tidy").state) == ("cancelled", "succeeded")
    assert sim.status("2").counts.ready == 5


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"node": "ash"}, "surefoot node drain"),
        ({"state": "ready"}, "works on whole steps"),
        ({"addresses": "1/main/1,1/main/2"}, "not on single jobs"),
    ],
)
def test_a_pause_that_would_hold_more_than_the_selected_jobs_is_refused(sim, fields, cause):
    sim.submit(3)
    with pytest.raises(BadInput, match=cause):
        preview(sim, "pause", **fields)


def test_a_preview_says_which_running_jobs_cannot_be_requeued(sim):
    sim.connect()
    sim.submit(on_lost="fail")
    sim.start(*sim.assigned())

    (shown,) = preview(sim, "requeue", node="ash")
    assert shown.jobs == 0 and "on_lost: fail" in shown.warnings[0]


def test_an_interrupted_action_does_each_job_once_when_it_is_sent_again(sim, monkeypatch):
    monkeypatch.setattr(control_in_slices, "_ROWS_PER_ROUND", 2)
    sim.connect(cpus=9)
    sim.submit(7)
    fail(sim, *sim.assigned())
    sim.steer("skip", "1/main/4")
    (shown,) = preview(sim, "retry", state="failed")

    with pytest.raises(ConnectionResetError):
        act(sim, "retry", shown, "key", Rounds(sim, dies_after=2))
    assert len(sim.assigned()) == 4
    fail(sim, *sim.assigned())
    sim.restart()
    sim.connect()

    assert act(sim, "retry", shown, "key") == 6
    assert [attempt.job.position for attempt in sim.assigned()] == [5, 6]
    fail(sim, *sim.assigned())
    assert (act(sim, "retry", shown, "key"), sim.assigned()) == (6, [])


def test_failures_from_before_the_upgrade_get_their_times():
    *older, newest = migrations()[:5]
    with closing(sqlite3.connect(":memory:")) as connection:
        connection.executescript("".join(older))
        connection.executescript("""
            INSERT INTO batch (id, name, project, owner, submitted_at, documented)
            VALUES (1, 'b', 'p', 'ada', 10, FALSE);
            INSERT INTO history (batch, sequence, at, event, message, changed)
            VALUES (1, 1, 10, 'submitted', '', 0), (1, 2, 30, 'ended', '', 0);
            INSERT INTO step (batch, name, total, waiting, failed) VALUES (1, 'main', 3, 0, 3);
            INSERT INTO span VALUES (1, 'failed', 'input_missing', 3, 1);
            INSERT INTO job (step, position, state, reason, attempts, failures, losses, moved)
            VALUES (1, 0, 'failed', 'exit_code', 1, 1, 0, FALSE);
            INSERT INTO attempt (step, position, id, number, node, millicpus, memory_bytes, gpus,
                                 disk_bytes, reason, ended_at)
            VALUES (1, 0, 1, 1, 'ash', 0, 0, 0, 0, 'exit_code', 20);
        """)
        connection.executescript(newest)
        endings = connection.execute("SELECT start, stop, at FROM job_ending").fetchall()
    assert endings == [(0, 1, 20), (1, 3, 30)]


def test_a_job_that_is_skipped_on_purpose_after_its_producer_failed_stays_skipped(sim):
    sim.connect(cpus=4)
    sim.submit_steps(CHAIN)
    fail(sim, *sim.assigned())

    assert [sim.steer("skip", "1/b/2", who="bo")[1] for _ in range(2)] == [1, 0]
    assert act(sim, "retry", *preview(sim, "retry", state="failed")) == 4
    assert states(sim, "1/b") == ["waiting", "skipped", "waiting", "waiting"]
    assert [each.who for each in sim.why("1/b/2").actions] == ["bo"]


def test_a_job_that_is_skipped_on_purpose_after_max_failures_stays_skipped(sim):
    sim.connect(cpus=1)
    sim.submit(3, max_failures=1)
    fail(sim, *sim.assigned())
    sim.steer("skip", "1/main/3")

    act(sim, "retry", *preview(sim, "retry", state="failed"))
    assert states(sim, "1/main") == ["ready", "ready", "skipped"]


def skipped_by_cancel(sim, sees=lambda project: True, **fields):
    shown = preview(sim, "cancel", **fields)
    skipped_dependants.add_to(shown, sim.reader, sees)
    return shown, [(each.user, each.jobs) for batch in shown for each in batch.would_skip]


def test_the_preview_of_a_cancel_counts_the_jobs_that_are_then_skipped(sim):
    sim.connect(cpus=1)
    more = {
        "c": {"run": "true", "each": {"range": "1-4"}, "after_each": "b"},
        "tidy": {"run": "true", "after": "c", "always": True},
    }
    sim.submit_steps(CHAIN | more)
    sim.submit_steps({"d": CHAIN["a"]}, user="cy", after=(1,))
    sim.submit_steps({"e": {"run": "true"}}, user="cy", after=(1, 2))
    sim.finish(*sim.assigned())

    # A job is counted once, and is not counted if the cancel itself takes it.
    assert skipped_by_cancel(sim, addresses="1/a/3,2/d/1")[1] == [("ada", 2), ("cy", 4)]
    assert skipped_by_cancel(sim, addresses="1")[1] == [("cy", 5)]
    assert skipped_by_cancel(sim, lambda _: False, addresses="2")[1] == [(None, 1)]
    (shown,), skipped = skipped_by_cancel(sim, addresses="1/a")
    assert skipped == [("ada", 6), ("cy", 5)]

    act(sim, "cancel", shown)
    while sim.assigned():
        attempt = sim.assigned()[0]
        sim.finish(attempt, attempt.stop.reason if attempt.stop else Reason.SUCCEEDED)
    for _ in range(2):  # A batch follows the end of an earlier batch in the next round.
        sim.commit()
    assert [sim.status(batch).counts.skipped for batch in "123"] == [6, 4, 1]


def test_retrying_scattered_failures_takes_no_query_for_each_job(sim, monkeypatch):
    sim.connect(cpus=200)
    sim.submit(200)
    ended = (
        link.Ended(each.id, Reason.EXIT_CODE if each.job.position % 2 else Reason.SUCCEEDED, 1)
        for each in sim.assigned()
    )
    sim.report("ash", *(link.Started(each.id, sim.wall) for each in sim.assigned()), *ended)
    every_other = ",".join(f"1/main/{number}" for number in range(4, 201, 4))
    database, queries = type(sim.reader._database), []
    stream = database.stream

    def counting(self, kind, name, **values):
        queries.append(name)
        return stream(self, kind, name, **values)

    monkeypatch.setattr(database, "stream", counting)
    sim.checking = False

    assert act(sim, "retry", *preview(sim, "retry", addresses=every_other, state="failed")) == 50
    assert queries.count("jobs_in_state") + queries.count("reasons_in_state") < 10
    assert states(sim, "1/main") == ["succeeded", "failed", "succeeded", "ready"] * 50
