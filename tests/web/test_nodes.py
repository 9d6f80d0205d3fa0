"""The pages about nodes, pools and projects, in Chromium."""

import pytest
from playwright.sync_api import expect

from tests.support.harness import until

pytestmark = [pytest.mark.one_ledger, pytest.mark.slow]


def own_node(sf):
    return next((node for node in sf.client.nodes(False) if node.pool == "local"), None)


def test_the_own_node_stays_drained_after_a_local_pool_and_a_restart(sf, pools, browser):
    sf("run", "--", "true")
    first = own_node(sf)
    page = browser.signed_in(sf)
    page.get_by_role("link", name="Nodes").click()
    page.get_by_role("link", name=first.id).click()
    page.get_by_role("button", name="Drain").click()
    expect(page.locator("h1")).to_contain_text("draining")

    pools.apply(scale={"idle": "1s"})
    sf("run", "--pool", "here", "--", "true")
    pools.until_empty()
    browser.close_pages()
    sf("server", "stop")
    until(lambda: not list(sf.home.glob("**/keeper.sock")))
    page = browser.signed_in(sf)
    second = until(lambda: (node := own_node(sf)) and node.id != first.id and node)
    page.get_by_role("link", name="Nodes").click()
    until(lambda: own_node(sf).state != "starting")
    assert own_node(sf).state == "draining"
    expect(page.locator(f"#node-{second.id}")).to_contain_text("draining")
