"""Check the store."""

import os
from collections.abc import Iterator

from surefoot.protocol.checks import Finding, failed
from surefoot.server.checks.home import free_space
from surefoot.server.checks.subject import Subject
from surefoot.spec import urls


def check_store(subject: Subject) -> Iterator[Finding]:
    place = subject.config.store
    if place and not urls.is_url(place):
        yield _directory(place)


def _directory(path: str) -> Finding:
    try:
        os.makedirs(path, mode=0o700, exist_ok=True)
    except OSError as error:
        remedy = "set store to a directory that you can write to"
        return failed("store", f"cannot write to {path}: {error.strerror}", remedy)
    return free_space("store", path)
