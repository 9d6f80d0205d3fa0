"""Store the small files of a failed attempt, on a node whose disk goes away with its allocation.

Logs are usually among those files, and a user may look for them long after the node has ended.
"""

import os
import stat
from collections import Counter, deque
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain, islice

from msgspec.structs import replace

from surefoot.node.files import stage_out
from surefoot.node.files.attempt_tracker import Manifest, StagedAttempt
from surefoot.protocol import link
from surefoot.protocol.states import Reason
from surefoot.spec.files import File, OutputPath, is_valid_file
from surefoot.spec.limits import MAX_COPIED_BYTES
from surefoot.spec.text import counted, from_bytes, quoted, to_bytes
from surefoot.storage.directory_objects import Objects
from surefoot.storage.local.account_rights import may_access

_FILES_PER_ATTEMPT = 100
_BYTES_PER_ATTEMPT = 4 << 20
# Without this limit, a million jobs that fail in the same way would fill the store.
_BYTES_PER_BATCH = 64 << 20
_LEAST_COUNTED_BYTES = 4096
_FILES_EXAMINED = 10_000
_FAILURES = (
    *(Reason.EXIT_CODE, Reason.SIGNAL, Reason.OUT_OF_MEMORY, Reason.TIMEOUT, Reason.IDLE_TIMEOUT),
    *(Reason.OUTPUT_MISSING, Reason.OUTPUT_INVALID, Reason.LEFTOVER_KILLED, Reason.RETURN_INVALID),
)


class FailedFiles:
    """Chooses and stores the files to keep, within a budget for each batch on this node."""

    def __init__(self, objects: Objects) -> None:
        self._objects = objects
        self._kept_bytes: Counter[int] = Counter()

    def add_to(self, finished: link.Finished, staged: StagedAttempt) -> link.Finished:
        """Return an attempt's report, with its files if it failed. The caller must deliver them."""
        manifest, ended = staged.manifest, finished.ended
        if ended.reason not in _FAILURES or not manifest.has_own_workdir:
            return finished
        room = min(
            _BYTES_PER_ATTEMPT, _BYTES_PER_BATCH - self._kept_bytes[staged.preparation.batch]
        )
        chosen: list[OutputPath] = []
        left_out = []
        for path, size in _candidates(manifest).items():
            fits = size <= MAX_COPIED_BYTES and _counted_bytes(size) <= room
            if fits and len(chosen) < _FILES_PER_ATTEMPT:
                chosen.append(OutputPath(path))
                room -= _counted_bytes(size)
            else:
                left_out.append(path)
        try:
            kept = stage_out.copy_of(manifest, chosen, self._objects)
        except (OSError, stage_out.UnusableOutput):
            return finished  # The failure may well be a full disk. Its report matters more.
        notes = [ended.evidence] if ended.evidence else []
        if left_out:
            notes.append(
                f"too much to keep after the node ends: {counted(len(left_out), 'file')} in the "
                f"job's directory, such as {quoted(left_out[0], 300)}"
            )
        return replace(finished, ended=replace(ended, evidence="\n".join(notes) or None), kept=kept)

    def count(self, finished: link.Finished, staged: StagedAttempt) -> None:
        """Charge the kept files to their batch, once they have been delivered."""
        if finished.kept:
            sizes = (_counted_bytes(file.size) for file in finished.kept)
            self._kept_bytes[staged.preparation.batch] += sum(sizes)


def _counted_bytes(size: int) -> int:
    return max(size, _LEAST_COUNTED_BYTES)


def _candidates(manifest: Manifest) -> dict[str, int]:
    """Return the size of each regular file that the job wrote, with its declared outputs first."""
    # Output files come before output directories, which may have enough files to use the budget.
    tops = sorted((each.path for each in manifest.outputs), key=lambda path: path.endswith("/"))
    # A job may have written a secret to a file of its own, and others in its project can read the
    # files that are kept.
    if not manifest.has_secrets:
        tops.append("")
    inside, inputs = to_bytes(manifest.directory) + b"/", {file.path for file in manifest.inputs}
    found = chain.from_iterable(_walk(inside, top, inputs) for top in tops)
    return {
        path: size
        for path, size in islice(found, _FILES_EXAMINED)
        if is_valid_file(File(path, "0" * 64)) and may_access(inside + to_bytes(path), os.R_OK)
    }


def _walk(inside: bytes, top: str, inputs: set[str]) -> Iterator[tuple[str, int]]:
    """Yield the regular files at or below `top`, nearest first, without following any symlink."""
    start = (inside + to_bytes(top)).rstrip(b"/")
    todo = deque([top.rstrip("/")] if os.path.realpath(start) == start else [])
    while todo:
        path = todo.popleft()
        if path in inputs or f"{path}/" in inputs or path.endswith("__pycache__"):
            continue
        with suppress(OSError):
            status = os.lstat(inside + to_bytes(path))
            if stat.S_ISREG(status.st_mode):
                yield path, status.st_size
            elif stat.S_ISDIR(status.st_mode):
                names = sorted(os.listdir(inside + to_bytes(path)))
                todo += (os.path.join(path, from_bytes(name)) for name in names)
