"""A token ends when it expires, and all of a user's access ends with one command."""

import http.client
import sqlite3
import time
from contextlib import closing

import psycopg
import pytest

from tests.support.harness import kill, until
from tests.support.visitor import Visitor

DAY = 86400


def let_days_pass_for_tokens(sf, days):
    ledger = psycopg.connect(sf.db) if sf.db else sqlite3.connect(sf.home / "ledger.db", timeout=60)
    table = "surefoot.token" if sf.db else "token"
    with closing(ledger):
        ledger.execute(f"UPDATE {table} SET expires_at = expires_at - {days * DAY}")
        ledger.commit()


def last_outcome(sf):
    return sf.json("schedule", "list")["progress"]["last_outcome"]


@pytest.mark.slow
def test_an_expired_token_is_refused_with_the_cause_but_its_nodes_keep_working(sf, cluster):
    server, ada = cluster.serve(), cluster.user(name="ada")
    for bad, cause in (("30", "needs a unit"), ("0", "more than 0"), ("soon", "not a duration")):
        assert cause in sf("token", "create", "--role", "user", "--expires", bad, code=2).err
    made = sf.json("token", "create", "--role", "user", "--user", "a+b@c.org", "--expires", "30d")
    assert made["expires_at"] == made["created_at"] + 30 * DAY
    ada.env["SUREFOOT_TOKEN"] = made["token"]
    cluster.agent("ash", token=(node_token := cluster.token("node", "--expires", "30d")))
    browser = Visitor(ada.json("ui")["url"])
    assert browser.ask("/ui/").status == 200
    ada("secret", "set", "KEY", stdin=b"in a personal project")

    let_days_pass_for_tokens(sf, 31)

    assert f"the token {made['id']} expired at 20" in ada("status", code=3).err
    assert "expired at" in browser.ask(browser.ask("/ui/").getheader("Location")).text
    (listed,) = (line for line in sf("token", "list").lines if made["id"] in line)
    assert "expired" in listed
    assert time.strftime("%Y-%m-%d", time.localtime(made["expires_at"] - 31 * DAY)) in listed
    late = cluster.agent("birch", token=node_token, wait=False)
    assert late.wait() == 3 and "expired at" in (sf.root / "birch.log").read_text()
    kill(server.pid)
    cluster.serve()
    assert sf("run", "--", "echo", "still working").out == "still working\n"

    sf("gc")
    assert made["id"] in sf("token", "list").out
    let_days_pass_for_tokens(sf, 90)
    sf("gc")
    assert [each["user"] for each in sf.json_lines("token", "list")] == ["ada", None]


def test_revoking_a_user_ends_their_tokens_sessions_and_schedules_but_not_their_jobs(sf, cluster):
    cluster.serve()
    ada, eve = cluster.user(name="ada"), cluster.user(name="eve")
    second = cluster.token("operator", "--user", "ada")
    browser, batch = Visitor(ada.json("ui")["url"]), ada.detach("--", "true")
    ada("schedule", "set", "often", "--cron", "* * * * * *", "--overlap", "allow", "--", "true")

    done = sf("token", "revoke", "--user", "ada")

    assert "revoked 2 tokens of ada" in done.out
    assert "~ada/often" in done.err and "surefoot cancel --user ada" in done.err
    assert "has been revoked" in ada("status", code=3).err
    assert cluster.ask("GET", "/v1/batches", second)[0] == 401
    assert browser.ask("/ui/").status == 303
    until(lambda: last_outcome(sf) == "refused")
    assert sf.status(batch).is_live
    eve("status")
    assert "2 tokens of ada" in sf("history").out
    assert "has no valid token" in sf("token", "revoke", "--user", "ada", code=2).err
    assert "give a token's ID" in sf("token", "revoke", code=2).err


def test_a_request_that_was_waiting_gets_no_news_once_its_token_is_revoked(sf, cluster):
    cluster.serve()
    sf("project", "create", "lab")
    for name in ("ada", "bo"):
        sf("project", "add", "lab", name)
    ada, batch = cluster.user(name="ada"), cluster.user(name="bo").detach("--", "true")
    ada("run", "--detach", "--into", batch, "--name", "added", "--", "true")
    token = ada.env["SUREFOOT_TOKEN"]

    with closing(http.client.HTTPConnection("127.0.0.1", cluster.port)) as waiting:
        headers = {"Authorization": f"Bearer {token}", "User-Agent": "tests"}
        waiting.request("GET", f"/v1/status/{batch}?wait=60", headers=headers)
        assert cluster.ask("GET", "/v1/batches", token)[0] == 200
        assert sf.json("token", "revoke", "--user", "ada")["live_batches"] == [int(batch)]
        sf("cancel", batch)
        assert waiting.getresponse().status == 401


def test_a_schedule_goes_on_when_its_owner_gets_a_token_with_another_role(sf, cluster):
    cluster.serve()
    ada = cluster.user(name="ada")
    ada("schedule", "set", "often", "--cron", "* * * * * *", "--overlap", "allow", "--", "true")
    sf("token", "revoke", "--user", "ada")
    cluster.token("metrics", "--user", "ada")
    until(lambda: last_outcome(sf) == "refused")

    cluster.token("operator", "--user", "ada")

    until(lambda: last_outcome(sf) == "submitted")
