"""Write a batch's workflow, inputs, outputs and records to a new directory, as an RO-Crate."""

import os
import time
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from surefoot.client.api import Client
from surefoot.client.files import FileClient
from surefoot.errors import BadInput, SurefootError
from surefoot.home import current_umask
from surefoot.protocol.addresses import parse_address
from surefoot.protocol.provenance import Definition, RecordedJob, RecordsPage
from surefoot.spec import urls
from surefoot.spec.files import File
from surefoot.spec.text import quoted, to_bytes
from surefoot.storage.crates.layout import CrateWriter
from surefoot.storage.local import files as local_files
from surefoot.storage.local.digests import Digests


class Exported(NamedTuple):
    """What an export wrote."""

    batch: int
    path: str
    jobs: int
    files: int
    missing: list[str]
    """The inputs and published outputs that neither the store nor the project still has."""


def export(client: Client, address: str, to: str, license_: str | None = None) -> Exported:
    """Export a batch that has ended. The directory `to` appears complete or not at all."""
    if parse_address(address).step is not None:
        raise BadInput(f"export takes a whole batch, but {quoted(address)} is a part of a batch.")
    status = client.wait(address, 0)
    if status.is_live:
        raise SurefootError(f"batch {status.id} has not ended. Next: surefoot wait {status.id}")
    target = os.path.realpath(to_bytes(to))
    if os.path.lexists(target) and (not os.path.isdir(target) or os.listdir(target)):
        raise BadInput(f"{quoted(to, 300)} already exists. Name a new or an empty directory.")
    draft = b"%s/.surefoot-export-%s" % (os.path.dirname(target), os.urandom(8).hex().encode())
    os.makedirs(draft)
    try:
        client, batch = client.following(status), str(status.id)
        writer = CrateWriter(_Directory(client, draft), status, license_, time.time())
        jobs = list(_jobs(client, batch))
        writer.write(client.get("definition", batch, Definition, None), jobs)
        os.rename(draft, target)  # This fails if the directory is no longer empty.
    finally:
        local_files.remove(draft)
    return Exported(status.id, to, len(jobs), len(writer.written), writer.missing)


def _jobs(client: Client, batch: str) -> Iterator[RecordedJob]:
    cursor: str | None = ""
    while cursor is not None:
        page = client.get("records", batch, RecordsPage, None, cursor=cursor)
        yield from page.jobs
        cursor = page.cursor


class _Directory:
    """The `CrateTarget` for a directory on this computer."""

    def __init__(self, client: Client, folder: bytes) -> None:
        self._folder = folder
        self._store = FileClient(client)
        self._digests = Digests(client.home.digests)

    def add_directory(self, place: str) -> None:
        os.makedirs(self._prepare(place), exist_ok=True)

    def add_contents(self, place: str, data: bytes) -> None:
        local_files.write(self._prepare(place), [data], 0o666 & ~current_umask())

    def add_file(self, place: str, file: File, root: str) -> bool:
        target = self._prepare(place)
        if not (is_copied := self._copy(file, root, target)):
            with suppress(OSError):
                os.removedirs(os.path.dirname(target))
        return is_copied

    def _copy(self, file: File, root: str, target: bytes) -> bool:
        """Copy a file from the user's directory or else from the store, and check its contents."""
        source = to_bytes(os.path.join(root, file.path))
        if not urls.is_url(root) and self._digests.is_at(source, file.digest):
            with suppress(local_files.Damaged):
                local_files.copy(source, target, file.mode | 0o400, file.digest, self._digests)
                return True
        with suppress(local_files.Damaged):
            self._store.copy_out(file, target)
            return True
        return False

    def _prepare(self, place: str) -> bytes:
        """Make the directories above a place, and return the place's whole path."""
        path = b"%s/%s" % (self._folder, to_bytes(place.rstrip("/")))
        os.makedirs(os.path.dirname(path), exist_ok=True)
        return path
