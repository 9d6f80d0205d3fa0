"""A real tinyproxy. Only the proxy knows the host names, so nothing can pass it by."""

import ssl
import threading
from contextlib import ExitStack, closing
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from tests.support.harness import NOTE, gate, until
from tests.support.network import HUB
from tests.support.proxies import PUBLIC_NAME, Tinyproxy, isolated_cluster, knowing_names
from tests.support.services import certificate

pytestmark = pytest.mark.slow


@pytest.fixture
def cluster(tmp_path):
    with isolated_cluster(tmp_path) as isolated:
        yield isolated
        assert "s3cret" not in isolated.logs()


@pytest.fixture
def names(tmp_path):
    return knowing_names(tmp_path, "files.example.org", PUBLIC_NAME)


@pytest.fixture
def proxy(tmp_path, cluster, names):
    with closing(Tinyproxy(tmp_path / "tinyproxy")) as tinyproxy:
        yield tinyproxy.start(names)


class _Site(BaseHTTPRequestHandler):
    def do_GET(self):
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.heard.append(f"{self.command} {self.path}")
        self.wfile.write(b'HTTP/1.1 200 OK\r\nETag: "1"\r\nContent-Length: 5\r\n\r\ndata\n')

    do_POST = do_GET


def test_a_client_and_an_agent_work_through_the_proxy_and_outlast_it(cluster, proxy, names):
    sf, url = cluster.sf, f"https://{PUBLIC_NAME}:{cluster.port}"
    cluster.serve(host="0.0.0.0")
    agent, user = cluster.agent("ash", url=url, env=proxy.variables()), cluster.user(url)
    user.env |= proxy.variables()
    sf.write("in", text := "x" * (2 << 20))
    script = f"{NOTE}; {gate()}; cp in out"
    run = user.spawn("run", "--input", "in", "--output", "out", "--shell", script)
    sf.until_words("record", 1)

    proxy.start(names, extra="ConnectPort 443")
    sf.touch()
    until(lambda: "refuses connections" in cluster.logs())
    proxy.start(names)
    sf.finish(run)
    assert (sf.read("out"), len(sf.words("record")), agent.poll()) == (text, 1, None)


def test_url_inputs_and_webhooks_go_through_the_proxy(cluster, proxy, tmp_path):
    sf, (cert, key), heard, urls = cluster.sf, certificate(tmp_path, "files.example.org"), [], []
    with ExitStack() as stack:
        for scheme in ("http", "https"):
            site = stack.enter_context(ThreadingHTTPServer(("127.0.0.1", 0), _Site))
            if scheme == "https":
                (tls := ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)).load_cert_chain(cert, key)
                site.socket = tls.wrap_socket(site.socket, server_side=True)
            site.heard = heard
            threading.Thread(target=site.serve_forever, args=(0.01,), daemon=True).start()
            stack.callback(site.shutdown)
            urls.append(f"{scheme}://files.example.org:{site.server_port}")
        sf.env["SSL_CERT_FILE"] = str(cert)
        cluster.serve(local="cpus: 1", env=proxy.variables(), webhook_hosts=urls)
        sf("secret", "set", "WEBHOOK_KEY", stdin=b"a key of some length")
        for url in urls:
            flags = ("--input", f"{url}/f", "--webhook", f"{url}/done")
            assert sf("run", *flags, "--", "cat", "{inputs}").out == "data\n"
        until(lambda: heard.count("POST /done") == 2)

        proxy.start(extra="Allow 10.0.0.1")
        failed = sf("run", "--input", f"{urls[1]}/f", "--", "true", code=1).err
        assert "refuses connections" in failed and "add files.example.org to NO_PROXY" in failed
        assert "s3cret" not in failed


def test_a_proxy_that_fails_is_named_with_its_variable_and_is_not_waited_for(cluster, proxy, names):
    def refusal(login="ann:s3cret@"):
        user.env |= proxy.variables(login)
        message = user("nodes", code=3).err
        assert f"the proxy 127.0.0.1:{proxy.port}" in message and "s3cre" not in message
        return message

    cluster.serve(host="0.0.0.0")
    user = cluster.user(url := f"https://{PUBLIC_NAME}:{cluster.port}")
    assert "needs a user name and password. Set HTTPS_PROXY" in refusal("")
    assert "refused the user name and password" in refusal("ann:s3crex@")
    wrong_login = proxy.variables("ann:s3crex@")
    assert cluster.agent("ash", url=url, env=wrong_login, wait=False).wait(60) == 3
    proxy.start()  # It no longer knows the name.
    assert f"cannot connect to {PUBLIC_NAME}" in refusal()

    proxy.close()
    agent = cluster.agent("birch", url=url, env=proxy.variables(), wait=False)
    assert "cannot be reached (Connection refused). Correct HTTPS_PROXY" in refusal()

    # A server on the local network is still reached, as it was by release 0.1.
    user.env["SUREFOOT_SERVER"] = f"https://{HUB}:{cluster.port}"
    assert f"directly, because the proxy 127.0.0.1:{proxy.port} cannot" in user("nodes").err
    user.env["NO_PROXY"] = "10.77.0.0/24"
    assert "proxy" not in user("nodes").err

    assert agent.wait(60) == 3
    assert "Correct HTTPS_PROXY" in (cluster.sf.root / "birch.log").read_text().splitlines()[-1]
