"""With no descriptors left, the server refuses with the cause, answers `status`, and works on."""

import http.client
import resource
import socket
from contextlib import ExitStack

import psutil
import pytest

from surefoot.home import connect_unix
from tests.support.harness import gate, until
from tests.support.services import certificate

pytestmark = pytest.mark.one_ledger
LIMIT = 128
CAUSE = f"short of file descriptors: it may open only {LIMIT} (ulimit -n)"
LOW_LIMIT = ("prlimit", f"--nofile={LIMIT}:{LIMIT}")
LONG_POLL = b"GET /v1/status/1?wait=60 HTTP/1.1\r\nHost: x\r\nConnection: close\r\n%s\r\n"


@pytest.fixture
def held():
    with ExitStack() as stack:
        yield stack


def server_log(sf):
    return (sf.root / "server.log").read_text()


@pytest.mark.parametrize(
    "kind", ["tls", *(pytest.param(kind, marks=pytest.mark.slow) for kind in ("tcp", "unix"))]
)
@pytest.mark.slow
def test_idle_connections_do_not_keep_clients_or_agents_out(sf, cluster, held, kind):
    flags = ()
    if kind == "tls":
        cert, key = certificate(sf.root)
        flags, sf.env["SSL_CERT_FILE"] = ("--tls-cert", cert, "--tls-key", key), str(cert)
        cluster.url = cluster.url.replace("http:", "https:")
    cluster.serve(*flags, prefix=LOW_LIMIT)
    user = cluster.user()
    cluster.agent("ash")
    sf.detach("--output", "o", "--shell", f"{gate()}; echo made | tee o")
    sf.until_counts("1", running=1)
    for _ in range(LIMIT + 20):
        if kind == "unix":
            held.enter_context(connect_unix(str(sf.home / "server.sock")))
        else:
            held.enter_context(socket.create_connection(("127.0.0.1", cluster.port)))
    until(lambda: CAUSE in server_log(sf))

    assert sf.json("status", 1)["counts"]["running"] == 1
    sf.touch()
    sf("wait", 1)
    assert (sf.words("o"), len(sf.job().attempts)) == (["made"], 1)
    assert user("run", "--", "echo", "again").out == "again\n"
    assert server_log(sf).count("descriptors") == 1
    assert len(server_log(sf)) < 4000


@pytest.mark.slow
def test_busy_connections_are_refused_with_the_cause_while_jobs_are_saved(sf, cluster, held):
    cluster.serve(prefix=LOW_LIMIT, local="cpus: 2")
    token = cluster.token("admin")
    sf.detach("--shell", gate("never"))
    sf.detach(
        "--range", "1-20", "--output", "o{i}", "--shell", f"{gate()}; echo {{i}} | tee o{{i}}"
    )
    authorization = f"Authorization: Bearer {token}\r\n".encode()
    for _ in range(LIMIT):
        caller = held.enter_context(socket.create_connection(("127.0.0.1", cluster.port)))
        caller.sendall(LONG_POLL % authorization)
    assert b" 503 " in caller.recv(1 << 16)
    agent = cluster.agent("late", wait=False)
    until(lambda: CAUSE in (sf.root / "late.log").read_text())
    assert cluster.ask("GET", "/v1/status/1", token)[0] == 200
    for _ in range(LIMIT):
        caller = held.enter_context(connect_unix(str(sf.home / "server.sock")))
        caller.sendall(LONG_POLL % b"")
    reply = http.client.HTTPResponse(caller)
    reply.begin()
    assert (reply.status, reply.getheader("Retry-After")) == (503, "1")
    assert CAUSE.encode() in reply.read()

    sf.touch()
    sf.until_counts("2", succeeded=20)
    assert len(sf.json_lines("status")) == 2
    sf("cancel", 1)
    until(lambda: cluster.state_of("late") == "ready" or agent.poll() is not None)
    assert sf("logs", 2).lines == [str(number) for number in range(1, 21)]
    assert (agent.poll(), server_log(sf).count("descriptors")) == (None, 1)


@pytest.mark.slow
def test_a_link_is_refused_before_the_transfers_of_linked_agents_are(sf, cluster, held):
    cluster.serve(prefix=LOW_LIMIT)
    token, _ = cluster.token("admin"), cluster.agent("ash")
    sf.detach("--pool", "absent", "--", "true")
    server = psutil.Process(cluster.server.pid)
    while server.num_fds() < LIMIT // 2 + 4:
        caller = held.enter_context(socket.create_connection(("127.0.0.1", cluster.port)))
        caller.sendall(LONG_POLL % f"Authorization: Bearer {token}\r\n".encode())
        assert cluster.ask("GET", "/health")[0] == 200
    cluster.agent("late", wait=False)
    until(lambda: CAUSE in (sf.root / "late.log").read_text())
    sf.write("data", "sent over the network")
    sf("run", "--input", "data", "--output", "copy", "--", "cp", "data", "copy")
    assert sf.read("copy") == "sent over the network"
    assert "ERROR" not in server_log(sf)


def test_status_is_answered_when_not_one_descriptor_is_free(sf, cluster, held):
    server = cluster.serve(prefix=LOW_LIMIT).pid
    token = cluster.token("admin")
    sf.detach("--pool", "absent", "--", "true")
    for _ in range(20):  # These fill the gaps in the server's table.
        caller = held.enter_context(socket.create_connection(("127.0.0.1", cluster.port)))
        caller.sendall(LONG_POLL % f"Authorization: Bearer {token}\r\n".encode())
    assert cluster.ask("GET", "/health")[0] == 200
    full = psutil.Process(server).num_fds() - 5
    resource.prlimit(server, resource.RLIMIT_NOFILE, (full, full))
    for _ in range(2):
        assert sf.json("status")["state"] == "running"
    assert server_log(sf).count("refusing connections") == 1
    sf("server", "stop")


def test_a_low_soft_limit_is_raised_and_nobody_is_refused(sf, cluster, held):
    cluster.serve(prefix=("prlimit", f"--nofile={LIMIT}:1000"))
    for _ in range(2 * LIMIT):
        held.enter_context(socket.create_connection(("127.0.0.1", cluster.port)))
    assert cluster.ask("GET", "/v1/tokens", cluster.token("admin"))[0] == 200
    assert "descriptors" not in server_log(sf)
