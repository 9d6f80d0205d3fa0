"""Check the store."""

import os
from collections.abc import Iterator
from typing import TYPE_CHECKING

from surefoot.errors import Unavailable
from surefoot.protocol.checks import Finding, failed, failed_with, ok, warning
from surefoot.server.checks.home import free_space
from surefoot.server.checks.subject import Subject
from surefoot.spec import urls
from surefoot.storage.store import check_bucket

if TYPE_CHECKING:
    from surefoot.storage.direct_access import DirectAccess


def check_store(subject: Subject) -> Iterator[Finding]:
    place = subject.config.store
    if not place:
        # The default store is made on first use, but may be a link to another disk.
        if os.path.lexists(subject.home.store):
            yield _directory(subject.home.store)
        return
    if not urls.is_url(place):
        yield _directory(place)
        return
    try:
        yield ok("store", check_bucket(place, subject.server and subject.server.store))
    except Unavailable as error:
        yield failed_with("store", error, "check the store's URL, and the bucket's settings")
        return
    if subject.server and subject.server.store.direct and subject.config.direct_transfers:
        yield _direct_transfers(subject.server.store.direct)


def _direct_transfers(bucket: "DirectAccess") -> Finding:
    try:
        checksum = bucket.abilities().checksum
    except OSError as error:
        return warning(
            "transfers",
            f"uploads go through the server, because direct ones fail: {error.strerror or error}",
            "give the store's credentials the rights that docs/direct-transfers.md lists, or set "
            "direct_transfers: false",
        )
    name = {"sha256": "SHA-256", "md5": "MD5"}[checksum]
    return ok("transfers", f"large files can go to the bucket directly, verified with {name}")


def _directory(path: str) -> Finding:
    try:
        os.makedirs(path, mode=0o700, exist_ok=True)
    except OSError as error:
        cause = "it is not a directory" if isinstance(error, FileExistsError) else error.strerror
        remedy = "make it a directory that you can write to, or set store to another one"
        return failed("store", f"cannot write to {path}: {cause}", remedy)
    return free_space("store", path)
