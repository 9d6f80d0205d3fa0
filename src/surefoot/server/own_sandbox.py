"""Set up the sandbox of the server's own node, and list the server's files that it must hide."""

import glob
import os
from collections.abc import Iterator
from urllib.parse import parse_qs, unquote, urlsplit

from surefoot.home import Home
from surefoot.node.sandbox.modes import HiddenHome, SandboxMode
from surefoot.spec.config import Config
from surefoot.spec.paths import is_within
from surefoot.spec.sandbox import SandboxPaths
from surefoot.spec.urls import is_url

_DATABASE_FILES = ("passfile", "sslkey")
_USUAL_SOCKET_DIRECTORIES = ("/tmp", "/run/postgresql")


def private_paths(home: Home, config: Config) -> Iterator[str]:
    """List the home, and whatever else would give a job the server's rights."""
    yield home.path
    # Any of these may be a symlink to another disk.
    for folder in (home.path, config.store or home.store):
        if not is_url(folder):
            yield folder
            yield from filter(os.path.islink, glob.glob(f"{glob.escape(folder)}/*"))
    yield from (os.path.realpath(home.ledger) + suffix for suffix in ("-wal", "-shm"))
    if config.tls_key:
        yield config.tls_key
    if config.oidc and config.oidc.client_secret_file:
        yield config.oidc.client_secret_file
    if config.secret_key:
        yield config.secret_key
    if config.db:
        yield from _database_paths(config.db)


def _database_paths(url: str) -> Iterator[str]:
    parts = urlsplit(url)
    query = parse_qs(parts.query)
    yield from (os.path.abspath(path) for name in _DATABASE_FILES for path in query.get(name, ()))
    # PostgreSQL may trust any process of the server's account that comes through its socket.
    hosts = (*query.get("host", ()), parts.netloc.rpartition("@")[2], os.environ.get("PGHOST", ""))
    named = (unquote(each).partition(":")[0] for host in hosts for each in host.split(","))
    for folder in (*filter(os.path.isabs, named), *_USUAL_SOCKET_DIRECTORIES):
        sockets = glob.glob(f"{glob.escape(folder)}/.s.PGSQL.*[0-9]")
        yield from (path for path in sockets if not os.path.islink(path))


def sandbox_mode(home: Home, config: Config, work_directory: str) -> SandboxMode:
    """Apply `local.sandbox` or `local.hide_home`. Raise `Unavailable` if the first cannot be."""
    local, paths = config.local, SandboxPaths.of(config.local)

    def list_private() -> list[str]:
        return [work_directory, *private_paths(home, config)]

    if local.millicpus == 0:
        return SandboxMode()
    if local.sandbox:
        return SandboxMode.for_every_job(paths, ("/",), list_private())
    return HiddenHome(paths, list_private, work_directory) if local.hide_home else SandboxMode()


def why_home_is_open(home: Home, config: Config, mode: SandboxMode) -> tuple[str, str] | None:
    """Say why users' jobs can reach the home, and how to stop that. This may block."""
    if config.local.millicpus == 0 or mode.policy:
        return None
    risk = (
        "a user's job on the server's own node can open the admin socket and read the ledger, "
        "because"
    )
    or_else = "or turn that node off with local: {cpus: 0} in config.yaml"
    if not isinstance(mode, HiddenHome):
        return f"{risk} hide_home is false", f"remove that setting, {or_else}"
    if problem := mode.problem:
        return f"{risk} {problem.cause}", f"{problem.remedy}. Then restart the server, {or_else}"
    key = config.secret_key
    if key and not os.path.exists(key) and not is_within(key, home.path):
        return (
            f"a user's job that is running when the first secret is set can read {key}, because a "
            "file that does not exist yet cannot be hidden",
            "set a secret now, with surefoot secret set",
        )
    return None
