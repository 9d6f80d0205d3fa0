import socket
from concurrent.futures import ThreadPoolExecutor

from surefoot.transport.remote import RemoteConnector
from surefoot.transport.servers import Servers
from tests.support.services import certificate

TOKEN = f"sf_{'0' * 8}_{'0' * 48}"


def test_a_late_failure_at_the_old_leader_does_not_turn_threads_away_from_the_new_one():
    with (
        socket.create_server(("127.0.0.1", 0)) as old,
        socket.create_server(("127.0.0.1", 0)) as new,
        ThreadPoolExecutor(1) as slow,
    ):
        urls = ",".join(f"http://127.0.0.1:{each.getsockname()[1]}" for each in (old, new))
        connector = RemoteConnector(servers := Servers(urls, TOKEN), 60, 60)
        slow.submit(connector.dial, None, None).result().close()
        servers.try_last(servers.current)
        connector.dial(None, None).close()
        slow.submit(connector.on_failure, TimeoutError(), 1, 0).result()
        assert servers.current.port == new.getsockname()[1]


def test_an_untrusted_server_gets_the_remedies_that_apply(cluster, tmp_path):
    cert, key = certificate(tmp_path)
    cluster.serve("--tls-cert", cert, "--tls-key", key)
    user = cluster.user(f"https://127.0.0.1:{cluster.port}")
    refused = user("status", code=3).err
    assert "Set SSL_CERT_FILE" in refused and "a new token" in refused
    user("status", env=user.env | {"SSL_CERT_FILE": str(cert)})
