"""A page stays true while things change elsewhere, and says so when it cannot."""

import re

import pytest
from playwright.sync_api import expect

from tests.support.browser import go_to, serious_problems
from tests.support.harness import until
from tests.support.visitor import Visitor

pytestmark = [pytest.mark.slow, pytest.mark.one_ledger]
TWO_PRIORITIES = """
    steps:
      urgent: {run: "true", priority: 10, labels: {nowhere: x}}
      later: {run: "true", priority: -4, labels: {nowhere: x}}
"""


def refresh(page):
    """Refresh at once, as when the tab comes back from the background."""
    page.evaluate("document.dispatchEvent(new Event('visibilitychange'))")


def priorities(sf):
    overview = sf.client.connection.get("/v1/overview/1", dict, None)
    return [step["priority"] for step in overview["steps"]]


def test_the_priority_box_the_notice_and_the_focus_follow_the_command_line(sf, browser):
    sf.flow(TWO_PRIORITIES, "--detach")
    page = browser.signed_in(sf, 1)
    box, notice = page.get_by_label("Priority"), page.locator("#notice")
    expect(page.locator("#priority")).to_contain_text("from -4 to 10")
    expect(box).to_have_value("")
    page.get_by_role("button", name="Set").click()
    expect(notice).to_have_text("No priority was changed.")
    assert priorities(sf) == [10, -4]

    box.focus()
    sf("set", 1, "--priority", 3)
    expect(box).to_have_value("3")
    expect(box).to_be_focused()
    expect(notice).to_have_count(0)

    page.get_by_role("button", name="Pause").click()
    expect(notice).to_have_text("Paused 2 jobs.")
    box.fill("8")
    page.get_by_role("button", name="Resume").focus()
    sf("set", 1, "--priority", 5)
    sf("resume", 1)
    expect(page.locator("#pause")).to_be_visible()
    expect(notice).to_have_count(0)
    expect(box).to_have_value("8")
    expect(page.locator("#actions")).to_be_focused()

    owner = Visitor(sf.json("ui")["url"])
    cookie = owner.ask("/ui/b/1", {"action": "pause"}).getheader("Set-Cookie").partition(";")[0]
    both = {"Cookie": f"{owner.cookie}; {cookie}"}
    assert "Paused 2 jobs" not in owner.ask("/ui/nodes", **both).text
    assert "Paused 2" not in owner.ask("/ui/b/1", **both, **{"Surefoot-Refresh": "1"}).text
    assert "Paused 2 jobs" in owner.ask("/ui/b/1", **both).text


def test_a_resumed_pools_notice_goes_when_the_pool_pauses_again(sf, pools, browser):
    start = f"until rm {sf.work}/fail; do sleep 0.05; done 2>/dev/null; exit 1"
    sf.touch("fail")
    pools.apply(start=[{"name": "s", "run": start}], scale={"min": 1, "max_failed_starts": 1})
    until(lambda: pools.client.pools()[0].state == "paused")
    page = browser.signed_in(sf)
    go_to(page, "/ui/pools/here")
    page.get_by_role("button", name="Resume").click()
    expect(page.locator("#notice")).to_contain_text("active")
    sf.touch("fail")
    expect(page.locator("h1")).to_contain_text("paused")
    expect(page.locator("#notice")).to_have_count(0)
    page.get_by_role("link", name="See why the last node failed").click()
    expect(page.locator("main")).to_contain_text("failed to start.")


def test_a_member_gets_a_paused_oversized_or_limited_batch_going_from_its_page(sf, pools, browser):
    pools.apply()
    sf("limit", "set", "licence", 0)
    sf.flow(TWO_PRIORITIES, "--detach", "--paused")
    page = browser.signed_in(sf, 1)
    page.get_by_role("button", name="Let 1 continue").click()
    expect(page.locator("#pause")).to_be_visible()
    expect(page.locator("#resume")).to_have_count(0)
    sf("cancel", 1)

    sf.detach("--limit", "licence", "--", "true")
    go_to(page, "/ui/b/2")
    page.get_by_role("link", name="See the limits").click()
    expect(page.get_by_role("row", name="licence")).to_contain_text("0 of 0 jobs")

    sf.detach("--cpus", 4096, "--pool", "here", "--", "true")
    page = browser.signed_in(sf, 3)
    page.get_by_role("button", name="Set cpus to").click()
    expect(page.locator("h1")).to_contain_text("succeeded")
    go_to(page, "/ui/pools/here")
    page.get_by_role("button", name="Measure the next node").click()
    expect(page.locator("#notice")).to_have_text("Pool here will measure its next node.")


def test_a_page_that_has_stopped_updating_says_why_and_since_when(sf, browser):
    sf.flow(TWO_PRIORITIES, "--detach")
    page = browser.page()
    # While the page's clock stands still, no refresh can start between two steps of the test.
    page.clock.install(time=0)
    page.clock.pause_at(3600)
    page.goto(sf.json("ui", 1)["url"])
    stale = page.locator("#stale")

    def expect_reason(words):
        expect(stale).to_contain_text(words, use_inner_text=True)
        expect(stale).to_be_visible()
        expect(stale.locator("time")).to_have_text(re.compile(r"\d:\d\d:\d\d"))

    def recover():
        page.unroute_all(behavior="ignoreErrors")
        page.evaluate("dispatchEvent(new PageTransitionEvent('pageshow', {persisted: true}))")
        expect(stale).to_be_hidden()

    page.route(page.url, lambda route: route.fulfill(status=502))
    refresh(page)
    expect_reason("answered with an error")
    recover()

    # The tab has slept for a while, and then the server hangs.
    held = []
    page.route(page.url, lambda route: held.append(route))
    with page.expect_request(page.url):
        page.clock.fast_forward("00:30")
    expect_reason("is being updated")
    page.clock.fast_forward("00:09")
    expect_reason("is not answering")
    slow = {"Surefoot-Refresh": "30", "Content-Type": "text/html"}
    held[0].fulfill(headers=slow, response=held[0].fetch())
    expect(stale).to_be_hidden()
    page.clock.fast_forward("00:11")
    expect_reason("updated less often")
    recover()

    page.clock.resume()
    page.locator("h1").select_text()
    refresh(page)
    expect_reason("while you have text selected")
    assert serious_problems(page) == []
    page.get_by_role("button", name="Update now").press("Enter")
    expect(stale).to_be_hidden()

    page.get_by_label("Priority").fill("8")
    page.context.clear_cookies()
    refresh(page)
    expect_reason("Your sign-in has ended")
    page.get_by_role("button", name="Set").click()
    expect(page.get_by_role("link", name="Sign in again")).to_be_focused()
    page.context.request.get(sf.json("ui")["url"])
    recover()
    page.get_by_role("button", name="Set").click()
    expect(page.locator("#notice")).to_have_text("Changed the priority of every step to 8.")
    browser.allow_status(502)
