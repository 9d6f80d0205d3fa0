"""`surefoot login` and the dashboard's single sign-on, against a real provider."""

import copy
import json
import re
import signal
import stat
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor, as_completed
from urllib.parse import parse_qs, urlsplit

import pytest
import requests
from playwright.sync_api import expect

from surefoot.errors import Unavailable
from surefoot.server.sign_on.provider import Provider
from surefoot.spec.oidc import OidcConfig
from tests.support.harness import kill, until
from tests.support.proxies import Nginx

pytestmark = pytest.mark.slow
ADA = "ada@studio.test"


def laptop(sf, name):
    """A user's computer, which has no variables that name a server."""
    user = copy.copy(sf)
    user.env = dict(sf.env)
    user.use_home(sf.root / f"laptop-{name}")
    return user


def log_in(user, provider, subject, *arguments, code=0):
    process = user.spawn("login", *arguments, bufsize=0)
    said = process.stderr.readline() + process.stderr.readline()
    assert b"open this link" in said, said
    provider.confirm(said.split()[-1].decode(), subject)
    return user.finish(process, code)


def projects_of(user):
    listed = user.json_lines("project", "list")
    return {each["name"]: each["members"][ADA] for each in listed if ADA in each["members"]}


def last_outcome(sf):
    return sf.json("schedule", "list")["progress"]["last_outcome"]


def test_login_gives_what_the_groups_give_until_the_provider_says_otherwise(sf, cluster, provider):
    provider.start(cluster.url)
    server = cluster.serve(local="cpus: 1", oidc=provider.settings(recheck="0.3s"))
    provider.set_person("ada", "artists", "chess-club", email="Ada@Studio.test")
    ada = laptop(sf, "ada")

    assert f"as {ADA} (user)" in log_in(ada, provider, "ada", cluster.url).out

    assert stat.S_IMODE((ada.home / "login.json").stat().st_mode) == 0o600
    job = ("--shell", 'echo "$SUREFOOT_USER $SUREFOOT_PROJECT ${PRIVATE:-}"')
    assert ada("run", *job, env=ada.env | {"PRIVATE": "stays here"}).out == f"{ADA} film \n"
    script = "import surefoot; print(surefoot.Handle(1).status().owner)"
    python = subprocess.run([sys.executable, "-c", script], env=ada.env, capture_output=True)
    assert python.stdout.decode().strip() == ADA, python.stderr
    assert not (ada.home / "ledger.db").exists()
    assert f"{ADA}  sign in" in sf("history").out

    sf("project", "add", "ads", ADA)
    sf("user", "set", ADA, "--account", "nobody")
    assert "because of a group" in sf("project", "remove", "film", ADA, code=2).err
    assert projects_of(ada) == {"film": "member", "ads": "member"}
    node = sf.json("nodes")["id"]
    assert "needs the role" in ada("node", "drain", node, code=3).err
    provider.set_person("ada", "wranglers", email="renamed@studio.test")
    until(lambda: projects_of(ada) == {"ads": "member"})
    ada("node", "resume", node)

    # The schedule outlives the token, because the provider still confirms its owner.
    ada("schedule", "set", "often", "--cron", "* * * * * *", "--overlap", "allow", "--", "true")
    token = json.loads((ada.home / "login.json").read_text())["token"]
    assert "Signed out of" in ada("logout").out
    assert b"you signed out" in cluster.ask("GET", "/v1/batches", token)[1]
    latest = sf.json("schedule", "list")["progress"]["last_batch"]
    until(lambda: sf.json("schedule", "list")["progress"]["last_batch"] != latest)

    assert f"as {ADA} (operator)" in log_in(ada, provider, "ada", cluster.url).out
    sf("server", "stop")
    server.wait()
    provider.remove_person("ada")
    cluster.serve(oidc=provider.settings(recheck="0.3s"))
    until(lambda: ada("status", code=None).code == 3)
    assert "no longer accepts it. Next: surefoot login" in ada("status", code=3).err
    until(lambda: last_outcome(sf) == "refused")
    assert projects_of(sf) == {"ads": "member"}


def test_nobody_gets_another_persons_name_or_signs_in_without_a_group(sf, cluster, provider):
    provider.start(cluster.url)
    cluster.serve(oidc=provider.settings(user_claim="preferred_username"))
    ada, eve = laptop(sf, "ada"), laptop(sf, "eve")
    provider.set_person("1", "artists", preferred_username="ada")
    log_in(ada, provider, "1", cluster.url)
    sf("user", "set", "bo", "--account", "nobody")
    history = sf("history").out

    for groups, name, cause in (
        (["chess-club"], "eve", 'lists you in "chess-club"'),
        (["artists"], "ada", "belongs to another person"),
        (["artists"], "anonymous", "belongs to another person"),
        (["artists"], "bo", "surefoot user bind bo 2"),
    ):
        provider.set_person("2", *groups, preferred_username=name)
        assert cause in log_in(eve, provider, "2", cluster.url, code=3).err
    assert sf("history").out == history and not (eve.home / "login.json").exists()

    sf("user", "bind", "ada", "2")
    assert "an admin has changed who has" in ada("status", code=3).err
    assert json.loads(log_in(eve, provider, "2", "--json", cluster.url).out)["user"] == "ada"
    assert "can sign in again" in sf("token", "revoke", "--user", "ada").err
    assert "an admin revoked it" in eve("status", code=3).err
    log_in(eve, provider, "2")

    # A sign-in that is refused also ends the person's earlier sign-ins.
    provider.set_person("2", preferred_username="bo")
    assert "lists you in no group" in log_in(ada, provider, "2", code=3).err
    assert "no longer in a group" in eve("status", code=3).err


def test_a_login_goes_only_to_the_server_whose_certificate_the_user_trusted(sf, cluster, provider):
    url = f"https://127.0.0.1:{cluster.port}"
    provider.start(url)
    cluster.serve(host="0.0.0.0", oidc=provider.settings())
    provider.set_person("ada", "artists")
    ada, fingerprint = laptop(sf, "ada"), sf.json("server", "status")["fingerprint"]

    assert f"--fingerprint {fingerprint}" in ada("login", url, code=3).err
    assert "you expected" in ada("login", url, "--fingerprint", "0" * 64, code=3).err
    log_in(ada, provider, "ada", url, "--fingerprint", fingerprint)
    log_in(ada, provider, "ada")

    def with_variables(*arguments, code=0, **variables):
        return ada(*arguments, code=code, env=ada.env | variables)

    other = cluster.cable()
    for addresses in (other.url, f"{url},{other.url}"):
        refusal = with_variables("status", code=3, SUREFOOT_SERVER=addresses).err
        assert f"your login is for {url}" in refusal
    assert other.carried == 0
    assert "film" in with_variables("project", "list", SUREFOOT_SERVER=url).out
    admin = cluster.token("admin")
    with_variables("token", "list", SUREFOOT_SERVER=url, SUREFOOT_TOKEN=admin)
    assert f"using {url} as" in with_variables("token", "list", code=3, SUREFOOT_TOKEN=admin).err
    assert "film" not in with_variables("project", "list", SUREFOOT_SERVER="local").out
    assert f"Stopped the server in {ada.home}" in ada("server", "stop").out
    assert f"other commands use {url}" in ada("server", "status").err

    (ada.home / "login.json").write_text("{")
    assert "is damaged. Next: surefoot logout" in ada("status", code=3).err
    ada("logout")
    assert not (ada.home / "login.json").exists()


def test_with_the_provider_down_only_new_sign_ins_fail(sf, cluster, provider):
    def sign_on_check(code):
        checks = sf.json("doctor", code=code)["checks"]
        return next(each for each in checks if each["check"] == "sign-on")

    provider.start(cluster.url)
    server = cluster.serve(oidc=provider.settings(recheck="0.3s"))
    provider.set_person("ada", "artists")
    log_in(ada := laptop(sf, "ada"), provider, "ada", cluster.url)
    assert sign_on_check(None)["state"] == "ok"

    with pytest.raises(Unavailable, match="calls itself"):
        Provider(OidcConfig(issuer=f"{provider.issuer}/", client_id="surefoot", groups={}))
    provider.secret_file.write_text("wrong")
    assert "invalid_client" in sign_on_check(1)["message"]
    until(lambda: "could not be rechecked: the identity provider refused" in cluster.logs())
    ada("status")

    provider.process.send_signal(signal.SIGSTOP)
    with ThreadPoolExecutor(20) as strangers:
        replies = [strangers.submit(cluster.ask, "POST", "/v1/login") for _ in range(20)]
        assert b"too many sign-ins" in next(as_completed(replies)).result()[1]
        ada("status")
        provider.close()
    kill(server.pid)
    server = cluster.serve(oidc=provider.settings(recheck="0.3s"))
    until(lambda: "users could not be rechecked: the server cannot reach" in cluster.logs())
    assert projects_of(ada) == {"film": "member", "ads": "viewer"}
    assert "cannot reach the identity provider" in ada("login", code=3).err
    assert b"cannot reach the identity provider" in cluster.ask("GET", "/ui/sign-on")[1]
    assert "cannot reach" in sign_on_check(1)["message"]

    kill(server.pid)
    cluster.serve(oidc=provider.settings(lifetime="0.1s"))
    until(lambda: "end of its lifetime" in ada("status", code=None).err)
    assert projects_of(sf) == {}


@pytest.mark.one_ledger
def test_stopping_the_server_during_a_recheck_signs_nobody_out(sf, cluster, provider):
    provider.start(cluster.url)
    provider.set_person("ada", "artists")
    always_rechecking = provider.settings(recheck="1ms")
    server = cluster.serve(oidc=always_rechecking)
    log_in(ada := laptop(sf, "ada"), provider, "ada", cluster.url)

    for groups in ("wranglers", "artists") * 3:
        sf("server", "stop")
        server.wait()
        provider.set_person("ada", groups)
        server = cluster.serve(oidc=always_rechecking)
        until(lambda groups=groups: ("film" in projects_of(ada)) == (groups == "artists"))


def test_a_providers_reply_works_once_and_only_in_the_browser_that_asked(sf, cluster, provider):
    def begin(next_path="/ui/nodes"):
        asked = browser.get(f"{cluster.url}/ui/sign-on", params={"next": next_path}, **one_step)
        return asked.cookies.get_dict(), provider.confirm(asked.headers["Location"], "ada")

    def finish(cookies, url):
        browser.cookies.clear()
        return browser.get(url, cookies=cookies, **one_step)

    provider.start(cluster.url)
    cluster.serve(oidc=provider.settings())
    provider.set_person("ada", "artists")
    browser, one_step = requests.Session(), {"allow_redirects": False}
    browser.trust_env = False
    (cookies, back), (other_cookies, other_back) = begin(), begin("//elsewhere.test")
    code, other_code = (parse_qs(urlsplit(url).query)["code"][0] for url in (back, other_back))

    for given, url, cause in (
        ({}, back, "not started in this browser"),
        (dict.fromkeys(cookies, *other_cookies.values()), back, "not started in this browser"),
        (cookies, back.replace(code, "guessed"), "is wrong, has expired or was already used"),
        (cookies, back.replace(code, other_code), "is wrong, has expired or was already used"),
        (cookies, re.sub("iss=[^&]*", "iss=https://other.test", back), "another issuer"),
        (cookies, back.replace("code=", "error=access_denied&_="), "you cancelled it there"),
    ):
        reply = finish(given, url)
        assert reply.status_code == 401 and cause in reply.text, url
    assert cluster.ask("POST", "/v1/login/poll", body=b'{"device_code": "guessed"}')[0] == 401
    assert cluster.ask("POST", "/v1/login/poll", body=b" " * 10_000)[0] == 413
    assert sf.json_lines("token", "list") == []

    assert finish(cookies, back).headers["Location"] == "/ui/nodes"
    assert "was already used" in finish(cookies, back).text
    assert finish(*begin("//elsewhere.test")).headers["Location"] == "/ui/"


@pytest.fixture
def nginx(sf, cluster):
    proxy = Nginx(sf.root / "nginx", cluster.port)
    yield proxy
    proxy.close()


@pytest.mark.one_ledger
def test_a_browser_signs_in_behind_a_proxy_and_a_removed_users_access_ends(
    sf, cluster, provider, nginx, browser
):
    provider.start(nginx.url)
    cluster.serve(oidc=provider.settings(recheck="0.3s"))
    nginx.start()
    provider.set_person("ada", "artists")
    page = browser.page(ignore_https_errors=True)

    page.goto(f"{nginx.url}/ui/projects?days=7")
    page.get_by_role("link", name="Sign in with 127.0.0.1").click()
    page.get_by_placeholder("Enter any login").fill("ada")
    page.get_by_placeholder("and password").fill("any")
    page.get_by_role("button", name="Sign-in").click()
    page.get_by_role("button", name="Continue").click()

    expect(page).to_have_url(f"{nginx.url}/ui/projects?days=7")
    expect(page.get_by_role("banner")).to_contain_text(ADA)
    expect(page.get_by_role("main")).to_contain_text("film")
    (cookie,) = (each for each in page.context.cookies() if each["name"].startswith("surefoot"))
    assert cookie["secure"] and cookie["httpOnly"]

    page.get_by_role("button", name="Sign out").click()
    page.get_by_role("link", name="Sign in with").click()
    expect(page.get_by_role("banner")).to_contain_text(ADA)
    assert [bool(each["revoked_at"]) for each in sf.json_lines("token", "list")] == [True, False]

    # The open page notices by itself, when it next refreshes.
    provider.remove_person("ada")
    with page.expect_popup() as opened:
        page.get_by_role("link", name="Sign in again in a new tab").click()
    page = opened.value
    expect(page.get_by_role("alert")).to_contain_text("the identity provider no longer accepts it")

    provider.set_person("ada", "chess-club")
    assert browser.errors == []
    page.get_by_role("link", name="Sign in with").click()
    expect(page.get_by_role("alert")).to_contain_text(
        "You are in no group that may use this server"
    )
    assert "403" in browser.errors.pop()
