"""Write a batch's workflow, inputs, outputs and records to a new directory, as an RO-Crate."""

import json
import os
import time
from collections.abc import Iterator
from contextlib import suppress
from hashlib import sha256
from typing import NamedTuple

from surefoot.client.api import Client
from surefoot.client.files import FileClient
from surefoot.client.provenance.crate import METADATA_FILE, Crate
from surefoot.errors import BadInput, SurefootError
from surefoot.home import current_umask
from surefoot.protocol.addresses import parse_address
from surefoot.protocol.provenance import Definition, RecordedJob, RecordsPage
from surefoot.protocol.views import Status
from surefoot.spec import paths, urls
from surefoot.spec.files import File, is_valid_file
from surefoot.spec.produced_files import ProducedFiles
from surefoot.spec.text import quoted, to_bytes
from surefoot.storage.local import files as local_files
from surefoot.storage.local.digests import Digests
from surefoot.storage.local.provenance import RecordFile

_STEPS_FILE = "surefoot-steps.json"
_NOT_A_WORKFLOW_FILE = (
    "The batch did not come from a stored workflow file. This file describes its steps, and "
    "cannot be run."
)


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
        writer = _CrateWriter(client.following(status), status, draft, license_)
        jobs = writer.write()
        os.rename(draft, target)  # This fails if the directory is no longer empty.
    finally:
        local_files.remove(draft)
    return Exported(status.id, to, jobs, len(writer.written), writer.missing)


class _CrateWriter:
    def __init__(self, client: Client, status: Status, folder: bytes, license_: str | None) -> None:
        self.written: dict[str, str] = {}
        """The digest of the file at each path of the crate."""
        self.missing: list[str] = []
        self._client = client
        self._status = status
        self._folder = folder
        self._store = FileClient(client)
        self._digests = Digests(client.home.digests)
        self._crate = Crate(status, license_, time.time())
        self._ids: dict[tuple[str, str], str] = {}

    def write(self) -> int:
        """Write the whole crate, and return the number of jobs in it."""
        self._add_definition(self._client.get("definition", str(self._status.id), Definition, None))
        jobs = list(self._jobs())
        # All outputs come first, so that no input is looked for in the wrong directory.
        outputs = [self._add_outputs(job) for job in jobs]
        for job, made in zip(jobs, outputs, strict=True):
            inputs = [self._add(file, job.directory) for file in job.inputs if file.digest]
            self._crate.add_job(job, inputs, made)
        RecordFile(os.fsdecode(self._folder)).add([job.record for job in jobs], current_umask())
        with open(self._place(METADATA_FILE), "x") as file:
            json.dump(self._crate.document(), file, indent=1)
        return len(jobs)

    def _jobs(self) -> Iterator[RecordedJob]:
        cursor: str | None = ""
        while cursor is not None:
            page = self._client.get(
                "records", str(self._status.id), RecordsPage, None, cursor=cursor
            )
            yield from page.jobs
            cursor = page.cursor

    def _add_definition(self, definition: Definition) -> None:
        main = None
        for stored in definition.files:
            ids = {path: self._add_contents(path, data) for path, data in stored.files.items()}
            main = main or ids.get(stored.main)
        if main:
            self._crate.set_workflow(main, None)
        else:
            text = json.dumps({"name": self._status.name, "steps": definition.steps}, indent=1)
            described = self._add_contents(_STEPS_FILE, text.encode())
            self._crate.set_workflow(described, _NOT_A_WORKFLOW_FILE)
        for name, value in definition.params.items():
            self._crate.add_parameter(name, value)

    def _add_contents(self, path: str, data: bytes) -> str:
        file = File(path, sha256(data).hexdigest(), len(data), 0o666 & ~current_umask())
        if (path, file.digest) not in self._ids:
            place = self._free_place(file)
            local_files.write(self._place(place), [data], file.mode)
            self.written[place] = file.digest
            self._ids[path, file.digest] = self._crate.add_file(file, place)
        return self._ids[path, file.digest]

    def _add_outputs(self, job: RecordedJob) -> list[str]:
        listing, ids = ProducedFiles(job.record.files), []
        for files in filter(None, map(listing.at, job.record.outputs)):
            is_expected = files[0].path not in job.record.unpublished
            copied = [self._add(f, job.destination, is_expected) for f in files if f.digest]
            if copied and all(id_.startswith("#") for id_ in copied):
                # An empty directory in the crate would look like the job's whole output.
                for file in (file for file in files if not file.digest):
                    self._ids[file.path, ""] = self._crate.add_file(file, None)
            found = [self._add(file, job.destination) for file in files]
            if not files[0].digest:
                self._crate.add_contents(found[0], found[1:])
            ids.append(found[0])
        return ids

    def _add(self, file: File, root: str, is_expected: bool = True) -> str:
        """Copy a file into the crate if it belongs there and still exists, and return its id."""
        if (file.path, file.digest) not in self._ids:
            place = None
            if not (file.url or file.path.startswith("/")):
                place = self._free_place(file)
                if not file.digest:
                    os.makedirs(self._place(place), exist_ok=True)
                elif self._copy(file, root, self._place(place)):
                    self.written[place] = file.digest
                else:
                    with suppress(OSError):
                        os.removedirs(os.path.dirname(self._place(place)))
                    place = None
                    if is_expected:
                        self.missing.append(file.path)
            self._ids[file.path, file.digest] = self._crate.add_file(file, place)
        return self._ids[file.path, file.digest]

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

    def _free_place(self, file: File) -> str:
        """Choose a file's path in the crate, which is its own unless another file has that path."""
        if not is_valid_file(file) or file.path.startswith("/"):
            raise SurefootError(f"the server lists {quoted(file.path)}, which is not a valid file.")
        path = file.path
        places = (path.rstrip("/"), *paths.parents(path))
        is_taken = any(each == METADATA_FILE or each in self.written for each in places)
        if is_taken or (file.digest and os.path.isdir(self._place(path))):
            path = f"other-versions/{file.digest[:12] or 'directories'}/{path}"
        os.makedirs(os.path.dirname(self._place(path.rstrip("/"))), exist_ok=True)
        return path

    def _place(self, path: str) -> bytes:
        return b"%s/%s" % (self._folder, to_bytes(path))
