"""The pages about nodes, pools and projects, in Chromium."""

import json
import re

import pytest
from playwright.sync_api import expect

from surefoot.protocol.views import NodeView
from surefoot.web.formatting import money
from tests.support.browser import go_to, serious_problems
from tests.support.harness import gate, until

pytestmark = [pytest.mark.one_ledger, pytest.mark.slow]


def own_node(sf):
    return next((node for node in sf.client.nodes(False) if node.pool == "local"), None)


def test_a_pools_drained_node_is_replaced_and_the_own_node_stays_drained(sf, pools, browser):
    sf("run", "--", "true")
    first = own_node(sf)
    page = browser.signed_in(sf)
    page.get_by_role("link", name="Nodes").click()
    page.get_by_role("link", name=first.id).click()
    page.get_by_role("button", name="Drain").click()
    expect(page.locator("h1")).to_contain_text("draining")
    expect(page.locator("main")).not_to_contain_text("replaced")

    pools.apply(scale={"min": 1, "max": 1, "idle": "1s"}, price={"node_hour": 3600})
    sf.detach("--pool", "here", "--shell", gate())
    sf.until_counts("2", running=1)
    (launched,) = pools.nodes()
    go_to(page, "/ui/b/2/main/1")
    page.get_by_label("Why").get_by_role("link", name=launched.id).first.click()
    page.get_by_role("link", name="1 running").click()
    expect(page.locator("main")).to_contain_text("2/main/1")
    page.go_back()
    drain = page.get_by_role("button", name="Drain")
    replaced = "The node will be replaced, to keep the pool's min of 1"
    assert replaced in drain.get_attribute("data-ask")
    drain.click()
    expect(page.get_by_label("Why")).to_contain_text(replaced)
    assert replaced in sf("node", "drain", launched.id).out
    assert serious_problems(page) == []
    page.get_by_label("Why").get_by_role("link", name="here", exact=True).click()
    expect(page.locator("h1")).to_contain_text("Pool here")
    pools.apply(scale={"max": 0}, price={"node_hour": 3600})
    page.get_by_role("link", name=launched.id).first.click()
    expect(page.get_by_label("Why")).to_contain_text("it is being shut down")
    expect(page.locator("main button")).to_have_count(0)
    sf.touch()
    pools.until_empty()

    page.get_by_role("link", name="Projects").click()
    rows = sf.json("usage")["rows"]
    idle = sum(row["cost_millionths"] for row in rows if row["kind"] == "idle")
    total = sum(row["cost_millionths"] for row in rows)
    assert 0 < idle < total
    amounts = [money(each) for each in (total - idle, idle, total)]
    expect(page.locator("#idle dd")).to_have_text(amounts)
    assert serious_problems(page) == []
    browser.close_pages()
    sf("server", "stop")
    until(lambda: not list(sf.home.glob("**/keeper.sock")))
    page = browser.signed_in(sf)
    second = until(lambda: (node := own_node(sf)) and node.id != first.id and node)
    page.get_by_role("link", name="Nodes").click()
    until(lambda: own_node(sf).state != "starting")
    assert own_node(sf).state == "draining"
    expect(page.locator(f"#node-{second.id}")).to_contain_text("draining")


FLOW = """
    steps:
      tumor.align: {run: "sleep 600", timeout: 0.5s}
      tumor.sort: {run: "true", after: tumor.align}
"""


def test_advice_is_a_button_for_a_member_and_words_for_a_viewer(sf, cluster, browser):
    cluster.serve(local="cpus: 2")
    sf("project", "create", "lab")
    sf("project", "add", "lab", "ada")
    sf("project", "add", "lab", "vi", "--role", "viewer")
    flow = sf.write("flow.yaml", FLOW)
    sf("workflow", "register", flow, "--project", "lab")
    sf("run", flow, "--project", "lab", code=1)
    sf("run", "--", "true")
    viewer = cluster.token("user", "--user", "vi")
    asked = "address:1/tumor+address:1/none+address:2+project:lab+project:default+pool:local"
    assert json.loads(cluster.ask("GET", f"/v1/mentions?names={asked}", viewer)[1]) == [
        "address:1/tumor",
        "project:lab",
    ]

    page = browser.signed_in(cluster.user(name="vi"), "1", ignore_https_errors=True)
    page.get_by_label("Groups").get_by_role("link", name="tumor").click()
    expect(page.locator("h1")).to_contain_text("1/tumor ")
    page.get_by_role("link", name="lab", exact=True).click()
    lab = page.locator("#project-lab")
    expect(lab.locator(".lists > div")).to_have_text(
        [re.compile(each, re.DOTALL) for each in ("Members.*ada", "Viewers.*vi", "Forms.*flow")]
    )
    expect(page.locator("#idle")).to_have_count(0)
    lab.get_by_role("link", name="flow").click()
    expect(page.locator("h1")).to_contain_text("flow")
    go_to(page, "/ui/b/1/tumor.sort/1")
    why = page.get_by_label("Why")
    why.get_by_role("link", name="1/tumor.align/1").first.click()
    expect(why).to_contain_text("A member of the project can set timeout to 1s")
    expect(page.locator("main button")).to_have_count(0)

    page = browser.signed_in(cluster.user(name="ada"), "1/tumor.align/1", ignore_https_errors=True)
    assert serious_problems(page) == []
    page.get_by_role("button", name="Set timeout to 1s").click()
    expect(page.get_by_label("Why")).to_contain_text("the timeout is 1s")

    go_to(page, "/ui/pools/none")
    browser.allow_status(404)
    assert serious_problems(page) == []
    page.get_by_role("link", name="See the nodes and pools").click()

    node = own_node(sf).id
    for action in ("drain", "resume") * 101:
        sf.client.connection.post(f"/v1/nodes/{node}/{action}", NodeView)
    page.get_by_role("link", name=node).click()
    expect(page.locator("main button")).to_have_count(0)
    expect(page.locator("#history li")).to_have_count(200)
    page.get_by_role("link", name="Previous events").click()
    expect(page.locator("#history li").first).to_contain_text("joined")
    assert serious_problems(page) == []
