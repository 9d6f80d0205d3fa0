"""Decide which files a batch's crate holds, and where each one goes."""

import json
from collections.abc import Sequence
from hashlib import sha256
from typing import Protocol

from surefoot.errors import SurefootError
from surefoot.protocol.provenance import Definition, RecordedJob
from surefoot.protocol.views import Status
from surefoot.spec import paths
from surefoot.spec.files import File, is_valid_file
from surefoot.spec.produced_files import ProducedFiles
from surefoot.spec.text import quoted
from surefoot.storage.crates.metadata import METADATA_FILE, Crate
from surefoot.storage.local.provenance import RECORDS_FILE, as_new_file

_STEPS_FILE = "surefoot-steps.json"
_NOT_A_WORKFLOW_FILE = (
    "The batch did not come from a stored workflow file. This file describes its steps, and "
    "cannot be run."
)


class CrateTarget(Protocol):
    """Where a crate is written. A `place` is a path in the crate."""

    def add_directory(self, place: str) -> None: ...

    def add_contents(self, place: str, data: bytes) -> None: ...

    def add_file(self, place: str, file: File, root: str) -> bool:
        """Add a file that was under the directory `root`, or return False if it cannot be had."""


class CrateWriter:
    """Writes a batch's workflow, inputs, outputs, records and metadata to a target."""

    def __init__(
        self, target: CrateTarget, status: Status, license_: str | None, now: float
    ) -> None:
        self.written: set[str] = set()
        """The places of the workflow's files, the inputs and the outputs."""
        self.missing: list[str] = []
        """The inputs and published outputs that the target could not get."""
        self._target = target
        self._status = status
        self._crate = Crate(status, license_, now)
        self._directories: set[str] = set()
        self._ids: dict[tuple[str, str], str] = {}

    def write(self, definition: Definition, jobs: Sequence[RecordedJob]) -> None:
        self._add_definition(definition)
        # All outputs come first, so that no input is looked for in the wrong directory.
        outputs = [self._add_outputs(job) for job in jobs]
        for job, made in zip(jobs, outputs, strict=True):
            inputs = [self._add(file, job.directory) for file in job.inputs if file.digest]
            self._crate.add_job(job, inputs, made)
        if jobs:
            self._target.add_contents(RECORDS_FILE, as_new_file(job.record for job in jobs))
        metadata = json.dumps(self._crate.document(), indent=1)
        self._target.add_contents(METADATA_FILE, metadata.encode())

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
        file = File(path, sha256(data).hexdigest(), len(data))
        if (path, file.digest) not in self._ids:
            place = self._free_place(file)
            self._target.add_contents(place, data)
            self._occupy(place)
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
                    self._target.add_directory(place)
                    self._directories.update((place.rstrip("/"), *paths.parents(place)))
                elif self._target.add_file(place, file, root):
                    self._occupy(place)
                else:
                    place = None
                    if is_expected:
                        self.missing.append(file.path)
            self._ids[file.path, file.digest] = self._crate.add_file(file, place)
        return self._ids[file.path, file.digest]

    def _occupy(self, place: str) -> None:
        self.written.add(place)
        self._directories.update(paths.parents(place))

    def _free_place(self, file: File) -> str:
        """Choose a file's path in the crate, which is its own unless another file has that path."""
        if not is_valid_file(file) or file.path.startswith("/"):
            raise SurefootError(f"the server lists {quoted(file.path)}, which is not a valid file.")
        path = file.path
        places = (path.rstrip("/"), *paths.parents(path))
        is_taken = any(each == METADATA_FILE or each in self.written for each in places)
        if is_taken or (file.digest and path in self._directories):
            path = f"other-versions/{file.digest[:12] or 'directories'}/{path}"
        return path
