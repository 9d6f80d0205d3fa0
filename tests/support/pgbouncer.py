"""A real PgBouncer on loopback, in front of a PostgreSQL of the tests."""

import os
import shutil
import socket
import subprocess
import tempfile
from pathlib import Path

from tests.support.harness import until
from tests.support.services import free_port, program

# Round robin gives each transaction another session, so that anything left in one is missed.
_SETTINGS = """
[databases]
* = host=127.0.0.1 port={database_port}
[pgbouncer]
listen_addr = 127.0.0.1
listen_port = {port}
unix_socket_dir =
auth_type = trust
auth_file = users
pool_mode = {mode}
default_pool_size = 10
server_round_robin = 1
"""


class PgBouncer:
    def __init__(self, postgres, mode):
        command = [program("pgbouncer", "/usr/sbin"), "settings.ini"]
        self._postgres = postgres
        self._port = free_port()
        self._folder = Path(tempfile.mkdtemp(prefix="surefoot-pgbouncer-"))
        self._folder.chmod(0o755)
        (self._folder / "users").write_text('"test" ""\n')
        (self._folder / "settings.ini").write_text(
            _SETTINGS.format(database_port=postgres.port, port=self._port, mode=mode)
        )
        user = "nobody" if os.geteuid() == 0 else None  # It refuses to run as root.
        self._process = subprocess.Popen(
            command, cwd=self._folder, user=user, stderr=subprocess.DEVNULL
        )
        until(self._listens)

    def _listens(self):
        assert self._process.poll() is None
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self._port)) == 0

    def url(self, direct_url):
        return direct_url.replace(f":{self._postgres.port}/", f":{self._port}/")

    def close(self):
        self._process.kill()
        self._process.wait()
        shutil.rmtree(self._folder)
