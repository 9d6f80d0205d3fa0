"""Check the container runtimes of the server's own node."""

import shutil
from collections.abc import Iterator

from surefoot.protocol.checks import Finding, ok
from surefoot.server.checks.subject import Subject
from surefoot.spec.images import RUNTIMES


def check_containers(_subject: Subject) -> Iterator[Finding]:
    found = ", ".join(name for name in RUNTIMES if shutil.which(name))
    none = "no container runtime was found, so steps with an image need other nodes"
    yield ok("containers", found or none)
