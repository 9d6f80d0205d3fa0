"""What the dashboard does as minutes, days and months pass on the server's clock."""

from datetime import UTC, datetime

import pytest
from playwright.sync_api import expect

from tests.support.browser import sign_in
from tests.support.moved_clock import MovedClock

pytestmark = pytest.mark.slow
MINUTE, HOUR, DAY = 60, 3600, 86400


@pytest.fixture
def clock(sf):
    return MovedClock(sf.root)


def heading_after_reload(page):
    page.reload()
    return page.get_by_role("heading", level=1).inner_text()


@pytest.mark.one_ledger
def test_links_last_five_minutes_and_sign_ins_seven_days_or_as_long_as_their_token(
    sf, cluster, clock, browser
):
    cluster.serve(env=clock.env)
    early_link, late_link = sf.json("ui")["url"], sf.json("ui")["url"]
    owner, latecomer = browser.page(), browser.page()
    clock.set_offset(4 * MINUTE)
    owner.goto(early_link)
    expect(owner.get_by_role("heading", level=1)).to_have_text("Batches")
    clock.set_offset(5 * MINUTE + 1)
    latecomer.goto(late_link)
    expect(latecomer.get_by_role("alert")).to_contain_text("has expired")

    lasting_token = cluster.token("user", "--user", "ada")
    guest_token = cluster.token("user", "--user", "guest", "--expires", "2d")
    ada, guest = latecomer, browser.page()
    for page, token in ((ada, lasting_token), (guest, guest_token)):
        page.goto(f"{cluster.url}/ui/nodes")
        sign_in(page, token)
    expect(guest.get_by_role("heading", level=1)).to_have_text("Nodes")
    clock.set_offset(2 * DAY - HOUR)
    assert heading_after_reload(guest) == "Nodes"
    clock.set_offset(2 * DAY + HOUR)
    assert heading_after_reload(guest) == "Sign in"
    expect(guest.get_by_role("alert")).to_contain_text("expired")

    clock.set_offset(7 * DAY - HOUR)
    assert [*map(heading_after_reload, (owner, ada))] == ["Batches", "Nodes"]
    clock.set_offset(7 * DAY + HOUR)
    assert [*map(heading_after_reload, (owner, ada))] == ["Sign in", "Sign in"]
    sign_in(ada, lasting_token)
    expect(ada.get_by_role("heading", level=1)).to_have_text("Nodes")
    browser.allow_status(401)


def test_spend_is_split_at_midnight_and_a_monthly_budget_starts_again_on_the_first(
    sf, cluster, clock, browser
):
    first_of_march = datetime(2096, 3, 1, tzinfo=UTC).timestamp()  # 2096 is a leap year.
    clock.stop_at(first_of_march - 2 * DAY)
    # Days are in UTC, although midnight comes earlier where this server stands.
    cluster.serve(local="cpus: 1", env=clock.env | {"TZ": "Pacific/Auckland"})
    sf("project", "create", "lab", "--budget", "100", "--per", "month")
    page = browser.signed_in(sf)
    page.get_by_role("link", name="Projects").click()
    lab = page.locator("section", has=page.get_by_role("heading", name="lab"))

    def run_past(midnight, price_per_second):
        """Start a job one second before midnight, and return its cost after midnight."""
        sf("price", "set", "local", price_per_second * HOUR)
        clock.stop_at(midnight - 1)
        sf("run", "--project", "lab", "--", "sleep", "1.2")
        return pytest.approx((sf.job().attempts[0].seconds - 1) * price_per_second, abs=0.1)

    def cost_by_day():
        page.reload()
        bars = lab.get_by_role("img", name="Cost by day").locator("title").all_text_contents()
        return {day: float(cost) for day, cost in (bar.split(": ") for bar in bars)}

    on_leap_day = run_past(first_of_march - DAY, price_per_second=50)
    clock.stop_at(first_of_march - HOUR)
    assert cost_by_day() == {"2096-02-28": 50, "2096-02-29": on_leap_day}
    spent_on_leap_day = cost_by_day()["2096-02-29"]

    sf("project", "set", "lab", "--budget", "none")
    in_march = run_past(first_of_march, price_per_second=1)
    sf("project", "set", "lab", "--budget", "50", "--per", "month")
    sf.detach("--project", "lab", "--", "true")
    assert sf.json("why", "3/main/1")["reason"] == "budget"
    page.reload()
    expect(lab).to_contain_text("Budget (month), spent")

    sf("price", "set", "local", "0")
    clock.stop_at(first_of_march + HOUR)
    sf("wait", 3)
    assert cost_by_day() == {
        "2096-02-28": 50,
        "2096-02-29": pytest.approx(spent_on_leap_day + 1, abs=0.02),
        "2096-03-01": in_march,
    }
    expect(lab).to_contain_text("Budget (month)")
    expect(lab).not_to_contain_text("Budget (month), spent")
