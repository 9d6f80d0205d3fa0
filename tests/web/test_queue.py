"""Selecting jobs across batches in the dashboard, and acting on them."""

import json
import re
import sqlite3
from contextlib import closing

import pytest
from playwright.sync_api import expect

from surefoot.errors import BadInput
from surefoot.ledger.selection import Selector
from surefoot.protocol.states import UNFINISHED, Action
from surefoot.server.batches import selected_page
from surefoot.web.dashboard.pages.queue_filters import QueueFilters
from tests.support.browser import go_to, serious_problems
from tests.support.harness import gate, until
from tests.support.visitor import Visitor, hidden_fields, words_of

NEVER_STARTS = """
    steps:
      make: {each: {range: 1-3}, cpus: 99, outputs: ["m/{i}"], run: "echo > m/{i}"}
      join: {inputs: ["m/*"], outputs: [all], run: "cat {inputs} > all"}
"""
AN_HOUR_EARLIER = """
    UPDATE batch SET submitted_at = submitted_at - 3600, ended_at = ended_at - 3600,
                     idle_since = idle_since - 3600;
    UPDATE attempt SET started_at = started_at - 3600, ended_at = ended_at - 3600;
"""


def confirmation(reply, action):
    assert reply.status == 200, reply.text
    return hidden_fields(reply) | {"action": action}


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

    selection = [("action", "cancel"), ("address", "2/make/1"), ("address", "2/make/3")]
    said = words_of(visitor.ask("/ui/queue/confirm", selection))
    assert "Other users own 2 of the jobs. By user: bob: 2." in said
    assert "This also skips 1 dependent job. By user: bob: 1." in said
    assert "where you are only a viewer" in words_of(viewer.ask("/ui/queue/confirm", selection))
    assert stranger.ask("/ui/queue/confirm", selection).status == 404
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


@pytest.mark.slow
@pytest.mark.one_ledger
def test_batches_and_jobs_are_found_selected_and_steered_by_keyboard(sf, browser):
    sf.detach("--name", "Zürich", "--range", "1-3", "--shell", gate())
    sf.detach("--name", "Bern", "--cpus", 99, "--", "true")
    sf.until_counts("1", running=2)
    page = browser.signed_in(sf)

    def press(name):
        page.get_by_role("button", name=name, exact=True).press("Enter")

    expect(page.get_by_role("button", name="Pause")).to_be_disabled()
    expect(page.get_by_role("button", name=re.compile("Retry|Resume"))).to_have_count(0)
    page.get_by_label("Select all on this page").press("Space")
    assert serious_problems(page) == []
    press("Pause")
    expect(page.locator("h1")).to_have_text("Pause 4 jobs in 2 batches?")
    assert sf.status("2").state == "running"
    press("Pause 4 jobs")
    expect(page.locator("#batch-2")).to_contain_text("Paused 1 job.")
    assert serious_problems(page) == []
    page.get_by_role("link", name="Back to the list").press("Enter")

    page.get_by_label("Search").fill("ZURICH")
    press("Search")
    expect(page.locator("tbody .name")).to_have_text(["1 Zürich"])
    page.get_by_label("Select 1").press("Space")
    press("Resume")
    press("Resume 3 jobs")
    page.get_by_role("link", name="Back to the list").press("Enter")
    expect(page.get_by_label("Search")).to_have_value("ZURICH")
    page.get_by_label("Search").fill(page.url.partition("?")[0] + "b/1/main/2#log")
    press("Search")
    expect(page.locator("#addressed")).to_contain_text("Go to 1/main/2 running")

    node = sf.job("1/main/1").node
    page.get_by_role("link", name="Queue").press("Enter")
    expect(page.locator("tbody .name")).to_have_count(4)
    page.get_by_label("Node").fill(node)
    press("Filter")
    expect(page.locator("tbody .name")).to_have_text(["1/main/1", "1/main/2"])
    assert f"node={node}" in page.url
    page.get_by_label("Select 1/main/2").press("Space")
    press("Stop and requeue")
    press("Stop and requeue 1 job")
    until(lambda: sf.job("1/main/2").attempts[0].reason == "requeued")
    assert sf.job("1/main/1").attempts[0].reason is None

    go_to(page, "/ui/queue?name=Bern")
    press("Cancel all")
    press("Cancel 1 job")
    expect(page.locator("h1")).to_have_text("Cancelled 1 job in 1 batch")
    assert [sf.status(batch).state for batch in "12"] == ["running", "cancelled"]


@pytest.mark.slow
@pytest.mark.one_ledger
def test_time_and_rate_leave_out_the_hour_before_a_retry(sf, browser):
    sf.audit_at_end = False  # The usage is still recorded at the real times.
    sf("run", "--range", "1-4", "--shell", "[ {i} != 3 -o -e $WORK/mended ]", code=1)
    with closing(sqlite3.connect(sf.home / "ledger.db")) as ledger:
        ledger.executescript(AN_HOUR_EARLIER)
    sf.touch("mended")
    page = browser.signed_in(sf)
    page.get_by_label("Select 1").check()
    page.get_by_role("button", name="Retry").click()
    page.get_by_role("button", name="Retry 1 job").click()
    expect(page.locator("#batch-1")).to_contain_text("Requeued 1 job.")
    assert not re.search(r"after \d+h", sf("wait", 1).err + sf("status", 1).out)

    page.get_by_role("link", name="Back to the list").click()
    page.wait_for_url("**/ui/")
    rate, time = page.locator("#batch-1 .figure").all_inner_texts()[:2]
    assert re.search("a (second|minute)", rate) and "h" not in time
    page.locator("#batch-1 .name").click()
    expect(page.get_by_label("Summary")).to_contain_text(f"Duration{time}")
    expect(page.locator("#timeline")).to_contain_text("The chart leaves out 1h")
    expect(page.locator("#timeline .axis")).to_have_text(re.compile("^[^h]+$"))
    sf("report", 1, "-o", "report.html")
    assert f"<dt>Duration</dt><dd>{time}</dd>" in sf.read("report.html")


@pytest.mark.slow
@pytest.mark.one_ledger
def test_a_retry_of_selected_jobs_warns_of_old_inputs_and_failed_upstream_jobs(sf):
    sf.write("in", "wrong")
    steps = {
        "make": {"inputs": ["in"], "outputs": ["made"], "run": "grep right in > made"},
        "use": {"inputs": ["made"], "outputs": ["used"], "run": "cp made used"},
    }
    sf.flow(json.dumps({"steps": steps}), code=1)
    sf.write("in", "right")
    visitor = Visitor(sf.json("ui")["url"])
    asked = visitor.ask("/ui/queue/confirm", {"action": "retry", "address": "1/use/1"})
    done = visitor.ask("/ui/queue", confirmation(asked, "retry"))
    assert "1 input of batch 1 changed after it was submitted" in words_of(asked)
    assert "No job was changed" in words_of(done)
    for said in map(words_of, (asked, done)):
        assert said.count("1 job cannot run, because 1/make/1 did not succeed.") == 1
        assert "surefoot retry" not in said
