"""Check the home: who may serve it, its configuration, its disk and its locks."""

import os
import shlex
import shutil
import stat
import tempfile
from collections.abc import Iterator

from surefoot.errors import SurefootError
from surefoot.protocol.checks import Finding, failed, failed_with, ok, warning
from surefoot.server.checks.subject import Subject
from surefoot.server.home_lock import reason_not_to_serve
from surefoot.server.remembered_flags import remembered_config
from surefoot.spec.units import format_bytes
from surefoot.storage.local import file_systems, locks

_LOW_DISK_BYTES, _NO_DISK_BYTES = 1 << 30, 1 << 20


def check_home(subject: Subject) -> Iterator[Finding]:
    home, log = subject.home, subject.home.server_log
    mode, kind = stat.S_IMODE(os.stat(home.path).st_mode), file_systems.type_of(home.path)
    if problem := reason_not_to_serve(home):
        yield failed_with(
            "home", problem, "do one of those, or set SUREFOOT_HOME to another directory"
        )
    elif os.path.lexists(log) and (os.path.isdir(log) or not os.access(log, os.W_OK)):
        yield failed("home", f"cannot write to {log}", "move it aside, or make it a writable file")
    elif file_systems.is_network_type(kind):
        yield warning(
            "home",
            f"{home.path} is on {kind}, where commits are slow, and one host at a time can use it",
            "if this host has a disk that keeps your files, set SUREFOOT_HOME to a directory on it",
        )
    elif mode & 0o077:
        yield warning(
            "home",
            f"{home.path} has mode {mode:o}, which gives other users access",
            f"chmod 700 {shlex.quote(home.path)}",
        )
    else:
        yield ok("home", f"{home.path} ({kind})")


def check_config(subject: Subject) -> Iterator[Finding]:
    path = subject.home.config
    try:
        on_disk = remembered_config(subject.home)
    except SurefootError as error:
        yield failed_with("config", error, f"correct {path}: no server can start until then")
        return
    if subject.server and on_disk != subject.config:
        yield warning(
            "config",
            f"{path} has changed since the server started, and the server uses the old settings",
            "restart the server, with surefoot server stop. Running jobs continue",
        )
    else:
        yield ok("config", path if os.path.exists(path) else "defaults")


def check_disk(subject: Subject) -> Iterator[Finding]:
    yield free_space("disk", subject.home.path)


def free_space(check: str, path: str) -> Finding:
    """Check that a file can be written in a directory, and that its disk has room."""
    make_room = "delete files on that disk, or run surefoot gc"
    free = shutil.disk_usage(path).free
    message = f"{format_bytes(free)} free in {path}"
    if free < _NO_DISK_BYTES:
        return failed(check, f"the disk is full: {message}", make_room)
    try:
        with tempfile.TemporaryFile(dir=path, buffering=0) as file:
            # The free space does not show a quota, and NFS reports a full quota only at a sync.
            file.write(bytes(4096))
            os.fsync(file.fileno())
    except OSError as error:
        remedy = "check the directory's permissions, and your quota"
        return failed(check, f"cannot write to {path}: {error.strerror}", remedy)
    return warning(check, message, make_room) if free < _LOW_DISK_BYTES else ok(check, message)


def check_locks(subject: Subject) -> Iterator[Finding]:
    """Lock a file twice. If the file system has no locks, the error has the remedy."""
    path = subject.home.path
    with tempfile.NamedTemporaryFile(dir=path) as first, open(first.name, "ab") as second:
        if locks.lock(first, first.name) and not locks.lock(second, first.name):
            yield ok("locks", f"file locks work in {path}")
        else:
            yield failed("locks", f"the same lock was granted twice in {path}", locks.OTHER_HOME)
