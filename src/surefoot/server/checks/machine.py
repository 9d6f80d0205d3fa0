"""Check what the server's machine gives it: resources, a network address and a shell."""

import os
import resource
import shutil
import socket
from collections.abc import Iterator

from surefoot.errors import SurefootError
from surefoot.node import capacity
from surefoot.protocol.checks import Finding, failed, failed_with, ok, warning
from surefoot.server.checks.subject import Subject
from surefoot.server.http.tls import tls_context
from surefoot.spec.config import split_listen

_ENOUGH_OPEN_FILES = 1024


def check_capacity(subject: Subject) -> Iterator[Finding]:
    if subject.node:
        measured = subject.node.config.capacity
    else:
        measured = capacity.measure(subject.config.local, subject.home.path, os.environ)
    if not measured.resources.millicpus:
        yield warning(
            "capacity",
            "config.yaml sets cpus: 0, so there is no local node",
            "jobs need an agent or a pool. To see the nodes, run surefoot nodes",
        )
        return
    cpus, memory, gpus, _ = measured.resources.in_words()
    sizes = f"{cpus} (from {measured.cpus_from}), {memory} (from {measured.memory_from}), {gpus}"
    yield ok("capacity", sizes)


def check_listen(subject: Subject) -> Iterator[Finding]:
    """Check that the next server could listen. A running one has already read its certificate."""
    listen = subject.config.listen
    try:
        tls_context(subject.config, None)
    except SurefootError as error:
        yield failed_with("listen", error, "correct tls_cert and tls_key")
        return
    if not listen:
        return
    if subject.server is None:
        host, port = split_listen(listen)
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        try:
            with socket.socket(family) as probe:
                probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
                probe.bind((host, port))
        except OSError as error:
            remedy = "choose another address: surefoot server run --listen HOST:PORT"
            yield failed("listen", f"cannot listen on {listen}: {error.strerror}", remedy)
            return
    yield ok("listen", listen)


def check_open_files(_subject: Subject) -> Iterator[Finding]:
    limit = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    if limit < _ENOUGH_OPEN_FILES:
        yield warning(
            "files",
            f"ulimit -n is {limit}, and each running job needs two file descriptors",
            f"raise the hard limit to {_ENOUGH_OPEN_FILES} or more, and restart the server",
        )
    else:
        yield ok("files", f"up to {limit:,} files may be open")


def check_shell(_subject: Subject) -> Iterator[Finding]:
    if bash := shutil.which("bash"):
        yield ok("shell", bash)
    else:
        yield warning(
            "shell", "there is no bash: scripts run in sh, without pipefail", "install bash"
        )
