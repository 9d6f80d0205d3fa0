"""A registry that issues tokens, as Docker Hub does. The real one in other tests does not."""

import http.server
import json
import threading
from hashlib import sha256

import pytest

from surefoot.node.runtimes import registry
from surefoot.spec.images import full_name


def digest(body):
    return f"sha256:{sha256(body).hexdigest()}"


MANIFEST = json.dumps({"config": {"digest": f"sha256:{'c' * 64}"}}).encode()
VARIANTS = {"other": f"sha256:{'0' * 64}", registry.architecture(): digest(MANIFEST)}
ENTRIES = [
    {"digest": d, "platform": {"os": "linux", "architecture": a}} for a, d in VARIANTS.items()
]
INDEX = json.dumps({"manifests": ENTRIES}).encode()
SERVED = {"1": INDEX, digest(MANIFEST): MANIFEST, f"sha256:{'0' * 64}": MANIFEST, "junk": b"[1]"}
LOGIN = {"APPTAINER_DOCKER_USERNAME": "me", "APPTAINER_DOCKER_PASSWORD": "sesame"}


class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        given, body = self.headers["Authorization"], None
        if self.path == "/token?service=test&scope=repository%3Alab%2Ftools%3Apull":
            body = b'{"token": "granted"}' if given == "Basic bWU6c2VzYW1l" else None
        elif given == "Bearer granted":
            body = SERVED.get(self.path.removeprefix("/v2/lab/tools/manifests/"))
        self.send_response(200 if body else 404 if given == "Bearer granted" else 401)
        realm = f"http://{self.headers['Host']}/token"
        self.send_header("WWW-Authenticate", f'Bearer realm="{realm}",service="test"')
        self.end_headers()
        self.wfile.write(body or b"")


@pytest.fixture(scope="module")
def look_up():
    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        name = f"127.0.0.1:{server.server_port}/lab/tools"
        yield lambda version, login: registry.look_up(
            full_name(name + version), {"APPTAINER_NOHTTPS": "true", **login}
        )
        server.shutdown()


def test_a_tag_gives_the_index_and_the_id_for_this_machine(look_up):
    assert look_up(":1", LOGIN) == (sha256(INDEX).hexdigest(), "c" * 64)


@pytest.mark.parametrize(
    ("version", "login", "cause"),
    [
        (":1", {}, "refused the login"),
        (":2", LOGIN, "HTTP status 404"),
        (":junk", LOGIN, "not understood"),
        (f"@sha256:{'0' * 64}", LOGIN, "wrong checksum"),
    ],
)
def test_a_failure_gives_its_cause(look_up, version, login, cause):
    with pytest.raises(OSError, match=cause):
        look_up(version, login)
