"""HTTP over the network, against servers and proxies that run in this process."""

import asyncio
import base64
import gzip
import io
import socket
import ssl
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import pytest

from surefoot.errors import Unavailable
from surefoot.server.automation import webhooks
from surefoot.spec.webhooks import parse_url
from surefoot.storage.backends import http_backoff
from surefoot.storage.backends.http_backoff import GaveUp
from surefoot.storage.interface import StorageEntry
from surefoot.storage.local.digests import BLOCK_BYTES
from surefoot.storage.schemes import storage_for
from surefoot.transport.connection import Connection
from surefoot.transport.remote import RemoteConnector
from surefoot.transport.servers import Servers
from tests.support.services import certificate

LOGIN = "Basic " + base64.b64encode(b"ann:p@ss").decode()


def reply(status="200 OK", body=b"", **headers):
    lines = [f"HTTP/1.1 {status}", f"Content-Length: {len(body)}"]
    lines += (f"{name.replace('_', '-')}: {value}" for name, value in headers.items())
    return "\r\n".join((*lines, "", "")).encode() + body


class _Canned(BaseHTTPRequestHandler):
    """Answers with the bytes that the test gives for the path, and tunnels to 127.0.0.1."""

    def do_GET(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.heard.append((self.command, self.path, self.headers, body))
        answer = self.server.replies[self.path]
        self.wfile.write(answer() if callable(answer) else answer)

    do_PUT = do_POST = do_GET

    def do_CONNECT(self):
        def relay(source, target):
            with suppress(OSError):
                while data := source.recv(1 << 16):
                    target.sendall(data)
                target.shutdown(socket.SHUT_WR)

        self.server.heard.append((self.command, self.path, self.headers, b""))
        with socket.create_connection(("127.0.0.1", int(self.path.split(":")[1]))) as onward:
            self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
            threading.Thread(target=relay, args=(self.connection, onward), daemon=True).start()
            relay(onward, self.connection)


@pytest.fixture
def serve(monkeypatch):
    monkeypatch.setattr(http_backoff, "_hosts", {})
    for name in ("http_proxy", "https_proxy", "no_proxy"):
        monkeypatch.delenv(name, raising=False)
        monkeypatch.delenv(name.upper(), raising=False)

    def start(replies, tls_files=None):
        server = servers.enter_context(ThreadingHTTPServer(("127.0.0.1", 0), _Canned))
        server.replies, server.heard = replies, []
        server.address = f"127.0.0.1:{server.server_port}"
        server.url = f"http{'s' if tls_files else ''}://{server.address}"
        if tls_files:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(*tls_files)
            server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        servers.callback(server.shutdown)
        return server

    with ExitStack() as servers:
        yield start


@pytest.fixture
def clock(monkeypatch):
    """Lets the backoff's pauses pass at once, and tells how long they were."""

    def sleep(seconds):
        fake.now += seconds

    fake = SimpleNamespace(now=1.0, sleep=sleep, monotonic=lambda: fake.now, time=lambda: fake.now)
    monkeypatch.setattr(http_backoff, "time", fake)
    return fake


def download(url, **variables):
    return b"".join(storage_for(url, variables).read(StorageEntry(url)))


def test_a_download_follows_redirects_and_keeps_the_escapes_of_a_signed_url(serve):
    signed = "/a%2fb?sig=%3d[1]"
    other = serve({signed: reply(body=b"data", ETag='"1"')})
    site = serve(
        {
            "/a%20b": reply("301 Moved", Location="next"),
            "/next": reply("307 Moved", Location=other.url + signed),
        }
    )
    url = f"{site.url}/a b#part"
    assert download(url) == b"data"
    assert storage_for(url, {}).stat(url) == StorageEntry(url, 4, '"1"')


@pytest.mark.parametrize(
    ("answer", "cause"),
    [
        (reply("302 Found", Location="/f"), "redirected more than 10 times"),
        (reply("302 Found", Location="file:///f"), "redirected to a file: URL"),
        (reply("403 Forbidden"), "replied 403 Forbidden"),
        (reply(body=b"whole")[:-1], "closed in the middle of the reply"),
        (b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n1\r\na\r\n", "in the middle"),
        (b"", "closed without a reply"),
        (b"SSH-2.0\r\n", "was not HTTP"),
    ],
    ids=["loop", "file", "refused", "short", "short-chunks", "silent", "other-protocol"],
)
def test_a_failed_download_gives_its_cause(serve, clock, answer, cause):
    with pytest.raises(OSError, match=cause):
        download(f"{serve({'/f': answer}).url}/f")


@pytest.mark.parametrize(
    "failure", [b"", *(reply(f"{status} No") for status in (408, 500, 502, 503, 504))]
)
def test_a_download_outlasts_six_failures_but_not_seven(serve, clock, failure):
    answers = [failure] * 6 + [reply(body=b"data")] + [failure] * 7
    site = serve({"/f": lambda: answers.pop(0)})
    assert download(f"{site.url}/f") == b"data"
    assert 1 + 15.75 / 2 <= clock.now <= 1 + 15.75
    with pytest.raises(GaveUp, match="has been failing for"):
        download(f"{site.url}/f")
    assert answers == []


@pytest.mark.parametrize("status", [400, 401, 403, 404, 501])
def test_a_refusal_that_will_not_pass_is_not_repeated(serve, clock, status):
    site = serve({"/f": reply(f"{status} No")})
    with pytest.raises(OSError, match=f"replied {status}") as refusal:
        download(f"{site.url}/f")
    assert (len(site.heard), isinstance(refusal.value, GaveUp)) == (1, False)


@pytest.mark.parametrize("status", [429, 503, 500])
@pytest.mark.parametrize("header", ["290", "Thu, 01 Jan 1970 00:04:51 GMT"])
def test_retry_after_is_honoured_as_seconds_or_as_a_date(serve, clock, status, header):
    answers = [reply(f"{status} No", Retry_After=header), reply(body=b"data")]
    assert download(serve({"/f": lambda: answers.pop(0)}).url + "/f") == b"data"
    assert clock.now == 291


@pytest.mark.parametrize("header", ["0", "-1", "soon", "20"])
def test_a_host_that_stays_busy_is_given_five_minutes(serve, clock, header):
    site = serve({"/f": reply("429 Busy", Retry_After=header)})
    with pytest.raises(GaveUp, match="replied 429 Busy"):
        download(f"{site.url}/f")
    assert 270 < clock.now <= 301 and 7 < len(site.heard) < 30


def test_a_long_pause_fails_at_once_and_holds_for_every_url_of_that_host_only(serve, clock):
    site = serve({"/a": reply("429 Busy", Retry_After="310"), "/b": reply(body=b"b")})
    for path in ("a", "b"):
        with pytest.raises(GaveUp, match="429 Busy, and asks for a pause of 5m"):
            download(f"{site.url}/{path}")
    assert download(serve({"/c": reply(body=b"c")}).url + "/c") == b"c"
    assert (len(site.heard), clock.now) == (1, 1)
    clock.now = 100
    assert (download(f"{site.url}/b"), clock.now) == (b"b", 311)


def test_a_host_that_is_down_costs_many_urls_five_minutes_in_all(serve, clock):
    site = serve({"/f": reply("502 Down")})
    for _ in range(60):
        with pytest.raises(GaveUp):
            download(f"{site.url}/f")
    assert clock.now <= 301

    clock.now += 61
    answers = [reply("502 Down"), reply(body=b"data")]
    site.replies["/f"] = lambda: answers.pop(0)
    assert download(f"{site.url}/f") == b"data"


def test_a_host_gets_four_requests_at_a_time(serve):
    site = serve({"/f": reply(body=b"data")})
    entry, storage = StorageEntry(f"{site.url}/f"), storage_for(site.url, {})
    unfinished = [storage.read(entry) for _ in range(4)]
    assert [next(each) for each in unfinished] == [b"data"] * 4
    with ThreadPoolExecutor(1) as pool:
        fifth = pool.submit(download, entry.url)
        for _ in range(20):
            assert download(serve({"/f": reply(body=b"other")}).url + "/f") == b"other"
        heard_while_full = len(site.heard)
        unfinished[0].close()
        assert (heard_while_full, fifth.result()) == (4, b"data")


def test_a_download_comes_in_blocks_and_is_never_decompressed(serve):
    packed = gzip.compress(bytes(3 * BLOCK_BYTES), compresslevel=0)
    url = serve({"/f.gz": reply(body=packed, Content_Encoding="gzip")}).url + "/f.gz"
    blocks = list(storage_for(url, {}).read(StorageEntry(url)))
    assert b"".join(blocks) == packed
    assert max(map(len, blocks)) <= BLOCK_BYTES


def test_an_upload_is_not_redirected(serve):
    site = serve({"/here": reply("201 Created"), "/moved": reply("307 Moved", Location="/here")})
    storage = storage_for(site.url, {})
    with pytest.raises(OSError, match="replied 307"):
        storage.write(f"{site.url}/moved", io.BytesIO(b"one"), 3)
    storage.write(f"{site.url}/here", io.BytesIO(b"two"), 3)
    assert [(path, body) for _, path, _, body in site.heard] == [
        ("/moved", b"one"),
        ("/here", b"two"),
    ]


def test_the_proxy_gets_the_login_and_the_url_unchanged_but_nothing_for_loopback(
    serve, monkeypatch
):
    site = serve({"/f": reply(body=b"direct")})
    proxy = serve({"http://files.test/a%2fb?sig=%3d": reply(body=b"forwarded")})
    monkeypatch.setenv("http_proxy", f"http://ann:p%40ss@{proxy.address}")

    assert download("http://files.test/a%2fb?sig=%3d") == b"forwarded"
    assert download(f"{site.url}/f") == b"direct"
    ((_, _, headers, _),) = proxy.heard
    assert (headers["Proxy-Authorization"], headers["Host"]) == (LOGIN, "files.test")


def test_a_tunnel_checks_the_hosts_certificate_and_keeps_the_login_from_the_host(
    serve, monkeypatch, tmp_path
):
    tls_files = certificate(tmp_path, "files.test")
    secure, proxy = serve({"/f": reply(body=b"tunnelled")}, tls_files), serve({})
    monkeypatch.setenv("HTTPS_PROXY", f"ann:p@ss@{proxy.address}")
    url, trusted = f"https://files.test:{secure.server_port}/f", str(tls_files[0])

    assert download(url, SSL_CERT_FILE=trusted) == b"tunnelled"
    assert proxy.heard[0][2]["Proxy-Authorization"] == LOGIN
    assert "Proxy-Authorization" not in secure.heard[0][2]
    with pytest.raises(ssl.SSLCertVerificationError):
        download(url)
    with pytest.raises(ssl.SSLCertVerificationError, match="mismatch"):
        download(url.replace("files", "other"), SSL_CERT_FILE=trusted)


def test_webhooks_and_requests_to_a_server_follow_no_redirect(serve):
    other = serve({})
    site = serve({"/v1/x": reply("307 Moved", Location=f"{other.url}/elsewhere")})

    assert asyncio.run(webhooks._post(parse_url(f"{site.url}/v1/x"), {}, b"{}")) == 307
    servers = Servers(site.url, f"sf_{'0' * 8}_{'0' * 48}")
    with pytest.raises(Unavailable, match="307"):
        Connection(RemoteConnector(servers, 0, 0)).get("/v1/x", int, None)
    assert (len(site.heard), other.heard) == (2, [])


def test_a_webhook_that_is_cancelled_closes_its_connection():
    async def cancel_once_sent():
        was_sent, was_closed = asyncio.Event(), asyncio.Event()

        async def never_answer(reader, writer):
            await reader.readuntil(b"{}")
            was_sent.set()
            await reader.read()
            was_closed.set()
            writer.close()

        async with await asyncio.start_server(never_answer, "127.0.0.1", 0) as server:
            url = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"
            sending = asyncio.create_task(webhooks._post(parse_url(url), {}, b"{}"))
            await was_sent.wait()
            sending.cancel()
            # The request's own timeout would close the connection only after ten seconds.
            return await asyncio.wait_for(was_closed.wait(), 5)

    assert asyncio.run(cancel_once_sent())


def test_commands_on_the_unix_socket_do_not_import_the_http_library(sf):
    sf("run", "--", "true")
    sf.env["PYTHONPROFILEIMPORTTIME"] = "1"
    for command in (["status"], ["run", "--input", sf.write("in", "x").name, "--", "true"]):
        imported = sf(*command).err
        assert "surefoot.transport.unix_http" in imported
        assert "urllib3" not in imported
