"""Selecting jobs across batches in the dashboard, and acting on them."""

import html
import re

import pytest

from surefoot.errors import BadInput
from surefoot.ledger.selection import Selector
from surefoot.protocol.states import UNFINISHED, Action
from surefoot.server.batches import selected_page
from surefoot.web.dashboard.queue_filters import QueueFilters
from tests.support.harness import gate
from tests.support.visitor import Visitor

NEVER_STARTS = """
    steps:
      make: {each: {range: 1-3}, cpus: 99, outputs: ["m/{i}"], run: "echo > m/{i}"}
      join: {inputs: ["m/*"], outputs: [all], run: "cat {inputs} > all"}
"""


def words_of(reply):
    return " ".join(html.unescape(re.sub("<[^>]*>", "", reply.text)).split())


def confirmation(reply, action):
    assert reply.status == 200, reply.text
    fields = re.findall(r'name="(preview|key)" value="([^"]*)"', reply.text)
    return dict(fields, action=action)


def test_pages_list_every_matching_job_once_with_the_newest_batch_first(sim):
    two_steps = {name: {"run": name, "each": {"range": "1-130"}} for name in ("a", "b")}
    sim.submit(40)
    sim.submit_steps(two_steps)
    sim.steer("cancel", "2/a", where=["i=3-102"])
    listed, cursor = [], ""
    for size in (100, 100):
        pieces, cursor = selected_page.find(sim.reader, Selector(states=UNFINISHED), cursor)
        page = [(s.batch.id, s.step.name, at) for s, jobs in pieces for at in jobs.positions]
        assert len(page) == size
        listed += page
        sim.submit(5)  # A newer batch must not shift the next page.
    assert cursor is None
    assert listed == [
        *((2, "a", at) for at in (0, 1, *range(102, 130))),
        *((2, "b", at) for at in range(130)),
        *((1, "main", at) for at in range(40)),
    ]


@pytest.mark.parametrize(
    ("filters", "action", "state"),
    [
        ({}, "cancel", None),
        ({"state": "ready"}, "cancel", "ready"),
        ({"state": "any"}, "retry", "failed"),
        ({"state": "unsuccessful"}, "retry", "failed,cancelled,skipped"),
        ({"state": "running,failed", "node": "ash"}, "requeue", "running"),
        ({"user": "ada"}, "pause", None),
    ],
)
def test_an_action_on_all_that_match_selects_no_state_that_was_not_listed(filters, action, state):
    assert QueueFilters(**filters).to_change(Action(action), 0).state == state


@pytest.mark.parametrize(
    ("filters", "action"),
    [
        ({"state": "failed"}, "cancel"),
        ({"state": "ready"}, "requeue"),
        ({}, "retry"),
        ({"state": "running"}, "pause"),
        ({"older_than": "2h"}, "resume"),
    ],
)
def test_an_action_that_would_reach_beyond_the_filters_is_refused(filters, action):
    with pytest.raises(BadInput, match="cannot be applied"):
        QueueFilters(**filters).to_change(Action(action), 0)


@pytest.mark.slow
def test_an_action_changes_only_what_it_counted_and_reports_each_batch(sf, cluster):
    cluster.serve(local="cpus: 2")
    sf("project", "create", "lab")
    for member in (("ada",), ("bob",), ("vi", "--role", "viewer")):
        sf("project", "add", "lab", *member)
    ada, bob, vi, eve = (cluster.user(name=name) for name in ("ada", "bob", "vi", "eve"))
    ada.detach("--range", "1-2", "--shell", f"[ {{i}} = 1 ] || {gate()}; false")
    bob.flow(NEVER_STARTS, "--detach")
    bob.detach("--cpus", 99, "--range", "1-4", "--", "true")
    sf.until_counts("1", failed=1, running=1)
    visitor, viewer, stranger = (Visitor(each.json("ui")["url"]) for each in (ada, vi, eve))

    asked = visitor.ask("/ui/queue/confirm", {"action": "retry", "address": "1"})
    assert "Retry 1 job in 1 batch?" in words_of(asked)
    assert viewer.ask("/ui/queue", confirmation(asked, "retry")).text.count("Refused:") == 1
    sf.touch()
    sf("wait", 1, code=1)
    for _ in ("the click", "a reload"):
        done = visitor.ask("/ui/queue", confirmation(asked, "retry"))
        assert "Requeued 1 job in 1 batch" in words_of(done)
        sf("wait", 1, code=1)
        assert [len(job.attempts) for job in sf.jobs("1")] == [2, 1]

    picks = [("action", "cancel"), ("address", "2/make/1"), ("address", "2/make/3")]
    said = words_of(visitor.ask("/ui/queue/confirm", picks))
    assert "Other users own 2 of the jobs. By user: bob: 2." in said
    assert "This also skips 1 dependent job. By user: bob: 1." in said
    assert "where you are only a viewer" in words_of(viewer.ask("/ui/queue/confirm", picks))
    assert stranger.ask("/ui/queue/confirm", picks).status == 404
    assert "2/make/1" not in stranger.ask("/ui/queue").text
    listed = viewer.ask("/ui/queue").text
    assert "2/make/1" in listed and "/ui/queue/confirm" not in listed + viewer.ask("/ui/").text

    sf("cancel", "3/main/1")
    asked = visitor.ask("/ui/queue/confirm?all=1&user=bob&action=cancel")
    sf("retry", "3/main/1")
    bob.detach("--cpus", 99, "--", "true", "submitted since")
    said = words_of(visitor.ask("/ui/queue", confirmation(asked, "cancel")))
    assert "Cancelled 4 jobs in 1 batch" in said and "refused for 1 batch" in said
    assert "3/main now has 4 unfinished jobs, but the preview counted 3" in said
    assert [sf.status(batch).state for batch in "234"] == ["cancelled", "running", "running"]

    assert "Since: " in words_of(visitor.ask("/ui/queue?since=soon"))
    assert 'no user "bbo"' in words_of(visitor.ask("/ui/queue?user=bbo"))
    for bad in ({"action": "cancel"}, {"action": "skip", "address": "4"}):
        assert visitor.ask("/ui/queue/confirm", bad).status == 400
    assert visitor.ask("/ui/queue", {"action": "cancel", "preview": "é"}).status == 400
