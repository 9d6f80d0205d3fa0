"""Clients, agents and browsers behind a real nginx, which has the operator's guide's settings."""

import http.client
import os
import ssl
from contextlib import closing
from urllib.parse import urlsplit

import pytest

from surefoot.transport.connection import Connection, Interrupted
from surefoot.transport.remote import RemoteConnector
from surefoot.transport.servers import Servers
from tests.support import old_release
from tests.support.harness import NOTE, gate, kill, until
from tests.support.proxies import PUBLIC_NAME, Nginx, guide_block, isolated_cluster, knowing_names
from tests.support.visitor import Visitor

pytestmark = pytest.mark.one_ledger
# nginx's defaults, with only the name and the address of the server.
AS_INSTALLED = (
    *("proxy_set_header", "proxy_http_version", "client_max_body_size"),
    *("proxy_request_buffering", "proxy_buffering", "proxy_read_timeout"),
)
COPY = ("run", "--input", "in", "--output", "out", "--", "cp", "in", "out")


@pytest.fixture
def nginx(sf, cluster):
    with closing(Nginx(sf.root / "nginx", cluster.port)) as proxy:
        sf.env["SSL_CERT_FILE"] = str(proxy.certificate)
        yield proxy


@pytest.fixture
def plain_nginx(sf, cluster):
    with closing(Nginx(sf.root / "nginx", cluster.port, has_tls=False)) as proxy:
        yield proxy


@pytest.mark.slow
@pytest.mark.parametrize("has_tls", [True, False], ids=["tls", "plain"])
def test_a_client_and_an_agent_work_through_nginx_with_a_name_based_host(tmp_path, has_tls):
    with (
        isolated_cluster(tmp_path) as cluster,
        closing(Nginx(tmp_path / "nginx", cluster.port, PUBLIC_NAME, has_tls)) as nginx,
    ):
        sf, names = cluster.sf, knowing_names(tmp_path, PUBLIC_NAME)
        sf.env["SSL_CERT_FILE"] = str(nginx.start().certificate)
        settings = guide_block("yaml", "dashboard_hosts").splitlines()
        cluster.serve(**dict(line.split(": ", 1) for line in settings))
        cluster.agent("ash", url=nginx.url, prefix=names)
        user = cluster.user(nginx.url)
        user.prefix = names
        (sf.work / "in").write_bytes(data := os.urandom(3 << 20))
        user(*COPY)
        assert (sf.work / "out").read_bytes() == data
        assert user("run", "--", "echo", "hi").out == "hi\n"
        assert user.json("ui")["url"].startswith(f"{nginx.url}/ui/sign-in")

        user.env["SUREFOOT_SERVER"] = nginx.url.replace(PUBLIC_NAME, "127.0.0.1")
        assert "404. It has no route for this host name" in user("status", code=3).err


@pytest.mark.slow
def test_clients_and_agents_of_release_0_1_work_through_nginx(sf, cluster, nginx, tmp_path_factory):
    nginx.start()
    cluster.serve()
    user, command = cluster.user(nginx.url), old_release.install(tmp_path_factory.mktemp("release"))
    cluster.sf = old_release.using(sf, command)
    cluster.agent("ash", url=nginx.url)
    sf.write("in", "old")
    old_release.using(user, command)(*COPY)
    assert (sf.read("out"), sf.json("nodes")["version"]) == ("old", "0.1.0")


def test_a_pools_agents_join_through_nginx(sf, cluster, nginx, pools):
    nginx.start()
    cluster.serve()
    pools.apply(server=nginx.url, node={"cpus": 1})
    assert sf("run", "--", "echo", "hi").out == "hi\n"
    assert nginx.count("/v1/enrolment", 200) == 2


def test_running_work_outlasts_a_restart_of_the_server_and_a_mistake_in_nginx(sf, cluster, nginx):
    nginx.start()
    server, agent = cluster.serve(), cluster.agent("ash", url=nginx.url)
    script = f"{NOTE}; {gate()}; echo done > out"
    run = cluster.user(nginx.url).spawn("run", "--output", "out", "--shell", script)
    sf.until_words("record", 1)

    kill(server.pid)
    until(lambda: nginx.count("/v1/link", 502) and nginx.count("/v1/output", 502))
    nginx.start(name="elsewhere")
    cluster.serve()
    sf.touch()
    until(lambda: nginx.count("/v1/link", 404) and nginx.count("/v1/output", 404))
    nginx.start()

    sf.finish(run)
    assert (sf.read("out"), len(sf.words("record")), agent.poll()) == ("done\n", 1, None)


@pytest.mark.slow
def test_a_quiet_job_outlasts_the_proxys_idle_timeout(sf, cluster, nginx):
    nginx.start(without=["proxy_read_timeout"], extra="proxy_read_timeout 1500ms;")
    cluster.serve(node_lost_after="4s")  # That gives a heartbeat every half second.
    cluster.agent("ash", url=nginx.url)
    run = cluster.user(nginx.url).spawn("run", "--shell", f"{gate()}; echo done")
    until(lambda: nginx.count("/v1/", 504) >= 2)
    sf.touch()
    assert sf.finish(run).out == "done\n"
    assert len(sf.job().attempts) == 1


def test_a_request_over_the_proxys_size_limit_names_the_setting(sf, cluster, nginx):
    nginx.start(without=["client_max_body_size", "proxy_request_buffering", "proxy_buffering"])
    cluster.serve()
    cluster.agent("ash", url=nginx.url)
    user = cluster.user(nginx.url)
    (sf.work / "in").write_bytes(os.urandom(1000_000))
    user(*COPY)
    (sf.work / "in").write_bytes(os.urandom(20 << 20))
    refusal = user(*COPY, code=3).err
    assert "nginx" in refusal and "set client_max_body_size 0" in refusal

    failed = user("run", "--output", "o", "--shell", "head -c 2M /dev/urandom > o", code=1)
    assert "set client_max_body_size 0" in failed.err
    assert [each.stat().st_size for each in sf.root.glob("ash/work/*/o")] == [2 << 20]


@pytest.mark.slow
def test_a_proxy_that_is_set_up_wrongly_is_named_and_not_waited_for(sf, cluster, nginx):
    def agents_last_words():
        assert cluster.agent("ash", url=nginx.url, wait=False).wait(60) == 3
        return (sf.root / "ash.log").read_text().splitlines()[-1]

    server, user = cluster.serve(), cluster.user(nginx.url)
    nginx.start(without=AS_INSTALLED)
    user("nodes")
    assert "does not pass WebSocket connections" in agents_last_words()
    until(lambda: not cluster.keepers("ash"))

    for answer, cause in {
        "return 404;": "no route for this host name",
        "return 403;": "its own login or access rules",
        "return 302 https://localhost/login?state=private;": "to https://localhost/login, and",
        "default_type text/html; return 200 '<p>Welcome';": "leads to a Surefoot server",
    }.items():
        nginx.start(extra=answer)
        assert cause in user("nodes", code=3).err
    assert "leads to a Surefoot server" in agents_last_words()

    nginx.start()
    kill(server.pid)
    assert "502. It cannot reach the Surefoot server" in user("nodes", code=3).err


def test_a_reply_that_is_cut_short_behind_nginx_is_not_taken_as_complete(sf, cluster, plain_nginx):
    # By default nginx asks with HTTP/1.0, and then cannot tell that the server died.
    plain_nginx.start(without=["proxy_http_version"])
    server = cluster.serve(local="cpus: 1")
    sf("run", "--output", "o", "--shell", "head -c 64M /dev/zero > o")
    path = f"/v1/objects/{sf.json('why', '--file', 'o')['digest']}"
    servers = Servers(plain_nginx.url, cluster.token("admin"))
    connection = Connection(RemoteConnector(servers, 0, 0))
    assert sum(map(len, connection.blocks(path, {}))) == 64 << 20

    next(blocks := connection.blocks(path, {}))
    kill(server.pid)
    with pytest.raises(Interrupted, match="in the middle of a reply"):
        list(blocks)


def test_each_user_behind_the_proxy_has_a_rate_limit_of_their_own(sf, cluster, plain_nginx):
    def status_for(user):
        token = cluster.token("user", "--user", user)
        with closing(http.client.HTTPConnection("localhost", plain_nginx.port)) as connection:
            connection.request("GET", "/v1/nodes", headers={"Authorization": f"Bearer {token}"})
            return connection.getresponse().status

    plain_nginx.start()
    cluster.serve(rate_limit=1)
    assert status_for("bob") == 200
    until(lambda: status_for("ada") == 429)
    assert status_for("bob") == 200


def test_behind_tls_the_cookie_is_secure_and_redirects_stay_on_tls(sf, cluster, nginx):
    def get(path):
        tls = ssl.create_default_context(cafile=nginx.certificate)
        with closing(http.client.HTTPSConnection("localhost", nginx.port, context=tls)) as https:
            https.request("GET", path)
            return https.getresponse().headers

    nginx.start()
    cluster.serve()
    link = urlsplit(cluster.user(nginx.url).json("ui")["url"])
    assert "; Secure" in get(f"{link.path}?{link.query}")["Set-Cookie"]
    assert get("/ui/nodes/")["Location"] == f"{nginx.url}/ui/nodes"


@pytest.mark.parametrize("without", [(), AS_INSTALLED], ids=["guide", "host-changed"])
def test_a_form_from_another_site_is_refused_behind_the_proxy(sf, cluster, plain_nginx, without):
    plain_nginx.start(without=without)
    cluster.serve()
    user = cluster.user(plain_nginx.url)
    user.detach("--", "true")
    visitor = Visitor(user.json("ui")["url"])
    for origin, site in [
        ("http://localhost:1", "same-site"),
        ("http://localhost:1", None),
        ("https://example.org", "same-origin"),
        ("null", "same-origin"),
    ]:
        headers = {"Origin": origin, "Sec-Fetch-Site": site}
        assert visitor.ask("/ui/b/1", {"action": "cancel"}, **headers).status == 403
    assert sf.status().is_live


@pytest.mark.slow
@pytest.mark.parametrize("without", [(), AS_INSTALLED], ids=["guide", "host-changed"])
def test_a_browser_signs_in_and_uses_forms_through_nginx(sf, cluster, nginx, browser, without):
    nginx.start(without=without)
    cluster.serve()
    cluster.user(nginx.url).detach("--", "true")
    page = browser.page(ignore_https_errors=True)
    page.goto(f"{nginx.url}/ui/b/1")
    page.locator("[name=token]").fill(cluster.token("user"))
    with page.expect_navigation():
        page.locator("[name=token]").press("Enter")
    with page.expect_navigation():
        page.get_by_role("button", name="Cancel").first.click()
    assert sf.status("1").state == "cancelled"
    assert all(url.startswith((nginx.url, "data:")) for url in browser.requests)
