"""Answer `why --file` from the server's history, or from the provenance records above a file."""

import os

from surefoot.client.api import Client
from surefoot.client.files import FileClient
from surefoot.errors import NotFound
from surefoot.protocol.files import Provenance
from surefoot.protocol.states import Reason
from surefoot.spec import paths
from surefoot.spec.files import File
from surefoot.spec.produced_files import ProducedFiles
from surefoot.spec.provenance import Record, is_plain_output
from surefoot.spec.text import from_system, quoted, to_bytes
from surefoot.storage.local.digests import Digests
from surefoot.storage.local.provenance import RECORDS_FILE, RecordFile


def why_file(client: Client, path: str) -> Provenance:
    whole, digests = os.path.abspath(path), Digests(client.home.digests)
    try:
        made = FileClient(client).provenance(path)
    except NotFound as error:
        if recorded := _from_records(whole, digests):
            return recorded
        raise NotFound(f"{error} No provenance record names it either.") from None
    if made.attempt and (made.is_checked or not made.digest):
        return made
    # The history may have expired, or somebody with another server may have made the file again.
    recorded = _from_records(whole, digests)
    if not (recorded and recorded.is_checked):
        return made
    if recorded.job == made.job and not made.attempt:
        recorded.evidence.append(made.evidence[-1])  # It says why the server has no attempt.
    return recorded


def _from_records(whole: str, digests: Digests) -> Provenance | None:
    """Describe the file at the absolute path `whole`, or return None if no record names it."""
    folder, name = os.path.split(whole)
    spellings = dict.fromkeys(
        map(from_system, (whole, os.path.join(os.path.realpath(folder), name)))
    )
    found = [each for path in spellings for each in _recorded(path)]
    if not found:
        return None
    # Nested projects may each have a record of the path. The one that fits the file is preferred.
    fitting = (each for each in found if _is_intact(each[0], each[2], digests))
    root, record, files = next(fitting, found[0])
    origin, path = record.origin, files[0].path
    answer = Provenance(
        reason=Reason.SUCCEEDED,
        message=f"{quoted(path, 300)} was made by {origin.in_words()}.",
        path=whole,
        digest=files[0].digest,
        job=origin.job,
        command=record.command,
        inputs=record.inputs,
        attempt=None,
        record=record,
    )
    if not os.path.exists(whole):
        is_withheld = any(paths.is_within(path, each) for each in record.unpublished)
        absence = "is not published" if is_withheld else "is no longer in the directory"
        check = f"the file {absence}, so the record cannot be checked"
    elif _is_intact(root, files, digests):
        answer.is_checked = True
        check = "the file matches the record's checksum"
    else:
        answer.message = f"{quoted(path, 300)} differs from the output of {origin.in_words()}."
        check = "the file was changed after it was published, so the record does not describe it"
    answer.evidence = [check, *answer.recipe(), f"this comes from {root}/{RECORDS_FILE}"]
    return answer


def _recorded(whole: str) -> list[tuple[str, Record, list[File]]]:
    """List the records of a path with their directories: nearest first, and then newest first."""
    found: list[tuple[str, Record, list[File]]] = []
    for root in (*paths.parents(whole), ""):
        path, here = whole[len(root) + 1 :], []
        for record in RecordFile(root or "/").read():
            is_output = any(paths.is_within(path, out.rstrip("/")) for out in record.outputs)
            if is_output and (files := ProducedFiles(record.files).at(path)):
                here.append((root, record, files))
        found += reversed(here)
    return found


def _is_intact(root: str, files: list[File], digests: Digests) -> bool:
    return all(
        is_plain_output(file) and digests.is_at(to_bytes(f"{root}/{file.path}"), file.digest)
        for file in files
        if file.digest
    )
