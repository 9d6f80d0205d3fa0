"""Turn pickled calls into a step, and a finished job into its results or its exception."""

import base64
import os
import pickle
from collections.abc import Sequence
from contextlib import suppress
from hashlib import sha256
from importlib.resources import files
from tempfile import TemporaryDirectory
from typing import Any

from msgspec.structs import replace

from surefoot.bridges.futures import worker
from surefoot.bridges.open_batches import NewStep, OpenBatch, format_why
from surefoot.errors import JobFailed, NotStored
from surefoot.protocol.files import OutputsPage
from surefoot.protocol.states import Reason
from surefoot.protocol.views import JobView, LogPiece
from surefoot.spec.batch import StepSpec
from surefoot.spec.files import File, FileEntry, InputRequest, OutputPath, Reference, UserInput
from surefoot.spec.items import Range
from surefoot.storage.local.files import Damaged
from surefoot.transport.transfers import Transfers


class RemoteTraceback(Exception):
    """Carries a job's traceback, as the `__cause__` of the exception that the job raised."""


class Shipment:
    """A set of steps to add to the batch together, with the input files that they read."""

    def __init__(self, batch: OpenBatch, template: StepSpec) -> None:
        self._batch = batch
        self._template = template
        self._steps: list[NewStep] = []
        self._objects: dict[str, bytes] = {}

    def _stored(self, path: str, data: bytes) -> list[Reference]:
        self._objects[digest := sha256(data).hexdigest()] = data
        return [UserInput(path, [File(path, digest, len(data))])]

    def add(self, kind: str, function: bytes, calls: Sequence[bytes]) -> str:
        """Add a step with one job for each of `calls`, and return the step's name."""
        name, numbers = self._batch.new_name(kind), range(1, len(calls) + 1)
        inputs, result = ("call.py", "function", "calls/{i}"), f"{name}/{{i}}"
        spec = replace(
            self._template,
            name=name,
            run=(*(self._template.run or ()), *inputs, result),
            sources=(Range(f"1-{len(calls)}"),),
            inputs=tuple(map(FileEntry, inputs)),
            outputs=(FileEntry(result),),
            cache=False,
        )
        program = (files(__package__) / "worker.py").read_bytes()
        paths = [(0, inputs[0], program), (1, inputs[1], function)]
        paths += ((2, f"calls/{n}", data) for n, data in zip(numbers, calls, strict=True))
        bound = {InputRequest(entry, path): self._stored(path, data) for entry, path, data in paths}
        declared = [(n - 1, OutputPath(f"{name}/{n}")) for n in numbers]
        self._steps.append(NewStep(spec, [], bound, declared))
        return name

    def send(self) -> None:
        transfers = Transfers(self._batch.client.connection)
        with TemporaryDirectory(prefix="surefoot-") as folder:
            places = {digest: os.fsencode(f"{folder}/{digest}") for digest in self._objects}
            for digest, place in places.items():
                with open(place, "wb") as file:
                    file.write(self._objects[digest])
            transfers.send(places)
            try:
                self._batch.add(self._steps)
            except NotStored:  # `gc` has just removed an object that the store had before.
                transfers.send(places, replaces=True)
                self._batch.add(self._steps)


def results_of(batch: OpenBatch, job: JobView) -> bytes:
    page = batch.client.get("files", job.id, OutputsPage, None)
    with suppress(Damaged):
        for file in (file for each in page.jobs for file in each.files):
            data = b"".join(Transfers(batch.client.connection).fetch(file))
            if sha256(data).hexdigest() == file.digest:
                return data
    raise JobFailed(f"{job.id} succeeded, but its result is missing or corrupt in the store.")


def failure_of(batch: OpenBatch, job: JobView) -> BaseException:
    if job.reason is Reason.EXIT_CODE:
        end = batch.client.get("logs", job.id, LogPiece, None, offset=-worker.END_BYTES).log.data
        _, mark, message = end.rpartition(worker.MARK)
        if mark:
            with suppress(Exception):
                return _raised(job, *pickle.loads(base64.b64decode(message.partition(b"\n")[0])))
    return JobFailed(format_why(batch.client.why(job.id)))


def _raised(job: JobView, pickled: bytes, traceback: bytes) -> BaseException:
    traceback_text = traceback.decode(errors="replace").rstrip()
    try:
        error: Any = pickle.loads(pickled)
    except Exception:
        error = JobFailed(
            f"{job.id} raised an exception that cannot be sent back to this process: "
            f"{traceback_text.splitlines()[-1][:500]}"
        )
    error.__cause__ = RemoteTraceback(f"in {job.id}:\n{traceback_text}")
    assert isinstance(error, BaseException)
    return error
