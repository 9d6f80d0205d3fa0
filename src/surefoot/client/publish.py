"""Publish a batch's outputs from the client, when no node shares the destination.

The client records the destination that it submitted. It writes nowhere else, whatever the server
says.
"""

import os
import time
from contextlib import suppress

from surefoot.client.api import Client
from surefoot.client.files import FileClient
from surefoot.client.publication_ids import publication_id
from surefoot.client.published_records import PublishedRecord
from surefoot.errors import Forbidden, SurefootError
from surefoot.home import current_umask
from surefoot.protocol.files import JobOutputs
from surefoot.protocol.link import Publication
from surefoot.protocol.states import Action, NoteKind
from surefoot.protocol.views import Notes, Status
from surefoot.spec.files import OutputPath, first_undeclared
from surefoot.spec.paths import is_within, normalize_output
from surefoot.spec.produced_files import ProducedFiles
from surefoot.spec.text import from_bytes, to_bytes
from surefoot.storage.local.digests import Digests
from surefoot.storage.local.publish import publish

_EVERY_SECONDS = 2.0


def record_destination(client: Client, status: Status, destination: str) -> None:
    client.home.create()
    os.makedirs(client.home.published, exist_ok=True)
    with open(client.home.destinations_file(status.id, status.submitted_at), "ab") as file:
        file.write(to_bytes(destination) + b"\0")


class Publisher:
    """Downloads one batch's outputs as its jobs succeed, and writes them to the destination."""

    def __init__(self, client: Client, status: Status) -> None:
        self._client = client = client.unfiltered()
        self._files = FileClient(client)
        self._batch = status.id
        with open(client.home.destinations_file(status.id, status.submitted_at), "rb") as file:
            self._destinations = from_bytes(file.read()).split("\0")[:-1]
        self._cursor = ""
        self._next_at = time.monotonic() + _EVERY_SECONDS
        self._redone: set[str] = set()
        self._submitted_at = status.submitted_at
        self._kept: dict[NoteKind, list[str]] = {}

    def publish_new(self, status: Status) -> bool:
        """Publish any new outputs, and return whether the batch has ended and all are published.

        The result is False if a job had to be redone because its stored output was damaged.
        """
        if status.is_live and time.monotonic() < self._next_at:
            return False
        is_done = not status.is_live
        while (page := self._files.unpublished(self._batch, self._cursor)).cursor:
            for job in page.jobs:
                if job.destination in self._destinations:
                    is_done &= self._publish(job)
            self._cursor = page.cursor
        self._next_at = time.monotonic() + _EVERY_SECONDS
        if is_done:
            with suppress(Forbidden):  # The user's role may have been reduced to viewer.
                self._files.note_published(self._batch)
        return is_done

    def notes(self) -> list[Notes]:
        return [Notes(kind, len(texts), texts[:10]) for kind, texts in self._kept.items()]

    def _publish(self, job: JobOutputs) -> bool:
        check_outputs(job)
        listing, folder = ProducedFiles(job.files), self._client.home.published
        digests = Digests(self._client.home.digests)
        declared = (*job.outputs, *job.withheld)
        records = {
            path: PublishedRecord(folder, job.destination, path, digests) for path in declared
        }
        newer = {path: r for path, r in records.items() if r.submitted_at > self._submitted_at}
        # Waiting for an old batch again must not overwrite a newer batch's outputs. A result that
        # is more recent, as after a retry, does overwrite them.
        outputs = [
            path for path in job.outputs if path not in newer or job.taken > newer[path].taken
        ]
        # An old copy is published as absent, so that nobody takes it for the result.
        outputs += (path for path in job.withheld if records[path].files and path not in newer)
        with publication_id(self._client.home, job.destination, outputs) as id_:
            publication = Publication(
                id_,
                job.destination,
                outputs,
                [file for path in outputs for file in listing.at(path)],
                [file for path in outputs if path not in newer for file in records[path].files],
                self._batch,
                umask=current_umask(),
                dropped=job.dropped,
                is_marked=job.is_marked,
                record=job.record if outputs or not job.outputs else None,
            )
            outcomes = publish([publication], self._files, digests, is_remote=True)
        for outcome in outcomes:
            for path, place in outcome.moved_aside:
                is_newer = any(is_within(path, output) for output in newer)
                kind = NoteKind.REPLACED_NEWER if is_newer else NoteKind.REPLACED
                self._kept.setdefault(kind, []).append(f"{job.job}: {path}, kept as {place}")
            if outcome.damaged and job.job not in self._redone:
                self._redone.add(job.job)
                self._client.control(Action.REDO, job.job)
                return False
            if outcome.damaged or outcome.error:
                cause = outcome.error or self._files.last_damage
                raise SurefootError(
                    f"{job.job} succeeded, but {cause}. Next: surefoot wait {self._batch}"
                )
        for path in outputs:
            records[path].save(listing.at(path), self._submitted_at, job.taken)
        return True


def check_outputs(job: JobOutputs) -> None:
    declared = [OutputPath(path) for path in job.outputs]
    are_normal = all(normalize_output(path) == path for path in (*job.outputs, *job.withheld))
    if not are_normal or first_undeclared(job.files, declared):
        raise SurefootError(
            f"the server lists files for {job.job} that are not among the job's declared outputs, "
            "so none of them was written."
        )
