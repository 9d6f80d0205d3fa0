"""Check the store."""

import os
from collections.abc import Iterator

from surefoot.errors import Unavailable
from surefoot.protocol.checks import Finding, failed, failed_with, ok
from surefoot.server.checks.home import free_space
from surefoot.server.checks.subject import Subject
from surefoot.spec import urls
from surefoot.storage.store import check_bucket


def check_store(subject: Subject) -> Iterator[Finding]:
    place = subject.config.store
    if not place:
        return
    if not urls.is_url(place):
        yield _directory(place)
        return
    try:
        yield ok("store", check_bucket(place, subject.server and subject.server.store))
    except Unavailable as error:
        yield failed_with("store", error, "check the store's URL, and the bucket's settings")


def _directory(path: str) -> Finding:
    try:
        os.makedirs(path, mode=0o700, exist_ok=True)
    except OSError as error:
        remedy = "set store to a directory that you can write to"
        return failed("store", f"cannot write to {path}: {error.strerror}", remedy)
    return free_space("store", path)
