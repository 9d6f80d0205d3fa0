"""HTTP over the network, against servers and proxies that run in this process."""

import asyncio
import base64
import gzip
import io
import socket
import ssl
import threading
from contextlib import ExitStack, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from surefoot.errors import Unavailable
from surefoot.server.automation import webhooks
from surefoot.spec.webhooks import parse_url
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
    """Answers with the bytes that the test gave for the path, and tunnels to 127.0.0.1."""

    def do_GET(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.heard.append((self.command, self.path, self.headers, body))
        self.wfile.write(self.server.replies[self.path])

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
def test_a_failed_download_gives_its_cause(serve, answer, cause):
    with pytest.raises(OSError, match=cause):
        download(f"{serve({'/f': answer}).url}/f")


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
