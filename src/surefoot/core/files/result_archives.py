"""Decide what an archive of results calls each file, and when the archive is incomplete."""

import re
from urllib.parse import quote

from surefoot.protocol.states import UNFINISHED, UNSUCCESSFUL, JobState
from surefoot.protocol.views import Counts, Status
from surefoot.spec import paths
from surefoot.spec.limits import MAX_JOBS_IN_A_SERVED_CRATE
from surefoot.spec.text import counted, to_bytes

# Windows reads a backslash as a separator, and a leading `C:` as a drive. A name in a ZIP file
# must also be valid UTF-8.
_UNSAFE = re.compile(r"[\\\x00-\x1f\x7f\ud800-\udfff]|(?<=\A[A-Za-z]):")


def shortfall(counts: Counts) -> str | None:
    """Say which jobs have no results, or return None if no job's results are missing."""
    phrases = []
    for count, one, several in (
        (counts.unfinished, "has not ended", "have not ended"),
        (counts.failed, "has failed", "have failed"),
        (counts.cancelled, "was cancelled", "were cancelled"),
        (counts.skipped, "was skipped", "were skipped"),
    ):
        if count:
            phrases.append(f"{counted(count, 'job')} {one if count == 1 else several}")
    return ", ".join(phrases) or None


def states_without_results(counts: Counts) -> list[JobState]:
    """List the states of the jobs that `shortfall` counts."""
    lacking = (state for state in JobState if state in UNSUCCESSFUL or state in UNFINISHED)
    return [state for state in lacking if getattr(counts, state)]


def why_no_crate(status: Status) -> str | None:
    """Say why the server cannot export these jobs as an RO-Crate, or return None if it can."""
    if status.address != str(status.id) or status.is_filtered:
        return f"an export takes a whole batch, but {status.subject} is a part of a batch."
    if status.is_live:
        return f"batch {status.id} has not ended, so it cannot be exported yet."
    if status.counts.succeeded > MAX_JOBS_IN_A_SERVED_CRATE:
        return too_large_for_a_crate(status.id, MAX_JOBS_IN_A_SERVED_CRATE, "jobs")
    return None


def too_large_for_a_crate(batch: int, limit: int, what: str) -> str:
    return (
        f"batch {batch} has more than {limit:,} {what}, which is too many for the server to "
        "export. Its results can still be downloaded, and surefoot export has no such limit."
    )


class ArchiveNames:
    """Gives each file a safe name, so that unpacking one file never overwrites another."""

    def __init__(self) -> None:
        # Hashes need less memory than names. Two equal hashes would only move a file aside.
        self._files: set[int] = set()
        self._directories: set[int] = set()

    def choose(self, path: str, job: str) -> str | None:
        """Return the name for an output, or None for a directory that the archive already has.

        Two jobs can make the same path if they were submitted from different directories. The
        second file then goes into a directory that is named after its job.
        """
        name = safe = _UNSAFE.sub(lambda found: quote(to_bytes(found[0])), path)
        if name.endswith("/") and hash(name[:-1]) in self._directories:
            return None
        tries = 0
        while self._is_taken(name):
            tries += 1
            name = f"other-versions{f'-{tries}' if tries > 1 else ''}/{job}/{safe}"
        self._directories.update(map(hash, paths.parents(name)))
        (self._directories if name.endswith("/") else self._files).add(hash(name.rstrip("/")))
        return name

    def _is_taken(self, name: str) -> bool:
        places = (name.rstrip("/"), *paths.parents(name))
        return hash(name) in self._directories or any(hash(at) in self._files for at in places)
