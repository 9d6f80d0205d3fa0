"""The `doctor` command, which checks this computer and the home without starting a server."""

import os
import resource
import shutil
import stat
import sys
import tempfile
from collections.abc import Iterator
from typing import Literal

import click
import msgspec

from surefoot.cli import display
from surefoot.cli.options import json_flag
from surefoot.cli.server_setup import remembered_config
from surefoot.client.api import Client
from surefoot.errors import SurefootError
from surefoot.home import Home
from surefoot.ledger.connection import check_postgresql, check_sqlite
from surefoot.node import capacity
from surefoot.node.keeper import cgroups, linux
from surefoot.server.home_lock import reason_not_to_serve
from surefoot.spec.config import Config
from surefoot.spec.images import RUNTIMES
from surefoot.spec.text import printable
from surefoot.spec.units import format_bytes
from surefoot.version import VERSION

_NETWORK_FILE_SYSTEMS = ("nfs", "nfs4", "cifs", "smb3", "lustre", "gpfs", "beegfs", "ceph", "9p")
_LOW_DISK_BYTES, _NO_DISK_BYTES = 1 << 30, 1 << 20


class Finding(msgspec.Struct):
    """The result of one check that `doctor` makes."""

    check: str
    state: Literal["ok", "warning", "failed"]
    message: str


@click.command()
@json_flag
def doctor(as_json: bool) -> None:
    """Check that Surefoot can work on this computer.

    This checks the computer and the Surefoot home directory. The exit status is 1 if a check fails.
    """
    findings = list(_examine(Home.from_environment()))
    ok = all(finding.state != "failed" for finding in findings)
    if as_json:
        display.print_json({"ok": ok, "checks": findings})
    else:
        rows = ((each.check, each.state, printable(each.message)) for each in findings)
        display.print_table(("CHECK", "STATE", "DETAIL"), rows)
    sys.exit(0 if ok else 1)


def _examine(home: Home) -> Iterator[Finding]:
    python = sys.version.split()[0]
    yield Finding("version", "ok", f"Surefoot {VERSION} on Python {python}")
    try:
        home.create()
        yield from _home(home)
    except (SurefootError, OSError) as error:
        yield Finding("home", "failed", str(error))
        return
    config = Config()
    try:
        config = remembered_config(home)
        yield Finding("config", "ok", home.config if os.path.exists(home.config) else "defaults")
    except SurefootError as error:
        yield Finding("config", "failed", str(error))
    yield from _disks(home, config)
    yield from _node(home, config)
    if not reason_not_to_serve(home):
        yield _postgresql(config.db) if config.db else _ledger(home)
        yield _server(home)


def _home(home: Home) -> Iterator[Finding]:
    mode, kind = stat.S_IMODE(os.stat(home.path).st_mode), _file_system(home.path)
    if problem := reason_not_to_serve(home):
        yield Finding("home", "failed", problem)
    elif os.path.lexists(log := home.server_log) and (
        os.path.isdir(log) or not os.access(log, os.W_OK)
    ):
        yield Finding("home", "failed", f"cannot write to {log}")
    elif kind in _NETWORK_FILE_SYSTEMS:
        advice = "only this host can run a server in this home, and a local disk would be faster"
        yield Finding("home", "warning", f"{home.path} is on {kind}: {advice}")
    elif mode & 0o077:
        yield Finding(
            "home",
            "warning",
            f"{home.path} has mode {mode:o}, which gives other users access. Mode 700 is safer",
        )
    else:
        yield Finding("home", "ok", f"{home.path} ({kind})")


def _file_system(path: str) -> str:
    device = os.stat(path).st_dev
    for line in os.fsdecode(linux.read_proc("self/mountinfo")).splitlines():
        if line.split()[2] == f"{os.major(device)}:{os.minor(device)}":
            return line.partition(" - ")[2].split()[0]
    return "local"


def _disks(home: Home, config: Config) -> Iterator[Finding]:
    for name, path in (("disk", home.path), ("store", config.store)):
        if path is None or "://" in path:
            continue
        try:
            os.makedirs(path, mode=0o700, exist_ok=True)
            tempfile.TemporaryFile(dir=path).close()
        except OSError as error:
            yield Finding(name, "failed", f"cannot write to {path}: {error.strerror}")
            continue
        free = shutil.disk_usage(path).free
        message = f"{format_bytes(free)} free in {path}"
        if free < _NO_DISK_BYTES:
            yield Finding(name, "failed", f"the disk is full: {message}")
        else:
            yield Finding(name, "warning" if free < _LOW_DISK_BYTES else "ok", message)


def _node(home: Home, config: Config) -> Iterator[Finding]:
    measured = capacity.measure(config.local, home.path, os.environ)
    cpus, memory, gpus, _ = measured.resources.in_words()
    sizes = f"{cpus} (from {measured.cpus_from}), {memory} (from {measured.memory_from}), {gpus}"
    if measured.resources.millicpus:
        yield Finding("capacity", "ok", sizes)
    else:
        yield Finding("capacity", "warning", "config.yaml sets cpus: 0, so there is no local node")
    if config.local.cgroups and (parent := cgroups.usable_parent({os.getpid()})):
        yield Finding("memory", "ok", f"limits are enforced by cgroup v{parent[1]}")
    else:
        yield Finding("memory", "ok", "limits are enforced by watching each job's processes")
    runtimes = ", ".join(name for name in RUNTIMES if shutil.which(name))
    yield Finding(
        "containers",
        "ok",
        runtimes or "no container runtime was found, so steps with an image need other nodes",
    )
    limit = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    if limit < 1024:
        yield Finding(
            "files",
            "warning",
            f"ulimit -n is {limit}, and each running job needs two file descriptors",
        )
    else:
        yield Finding("files", "ok", f"up to {limit:,} files may be open")
    if bash := shutil.which("bash"):
        yield Finding("shell", "ok", bash)
    else:
        yield Finding("shell", "warning", "there is no bash: scripts run in sh, without pipefail")


def _ledger(home: Home) -> Finding:
    if not os.path.exists(home.ledger):
        return Finding("ledger", "ok", "none yet")
    try:
        check_sqlite(home.ledger)
    except SurefootError as error:
        return Finding("ledger", "failed", str(error))
    return Finding("ledger", "ok", f"{home.ledger}, {format_bytes(os.path.getsize(home.ledger))}")


def _postgresql(url: str) -> Finding:
    try:
        name = check_postgresql(url)
    except (SurefootError, ImportError) as error:
        return Finding("ledger", "failed", str(error))
    return Finding("ledger", "ok", name)


def _server(home: Home) -> Finding:
    try:
        status = Client(home, may_start=False).server()
    except SurefootError as error:
        return Finding("server", "failed", str(error))
    if status.trouble:
        return Finding("server", "failed", status.trouble)
    if not status.running:
        return Finding(
            "server", "ok", "not running; the next command that needs a server starts one"
        )
    if status.version != VERSION:
        return Finding(
            "server",
            "warning",
            f"the server runs version {status.version}, but this command is version "
            f"{VERSION}. Next: surefoot server stop",
        )
    return Finding("server", "ok", f"running as pid {status.pid}")
