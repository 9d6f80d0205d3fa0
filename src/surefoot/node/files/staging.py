"""Give an attempt a new directory with its inputs in it, and check those that are only linked."""

import os

from surefoot.disk import copying
from surefoot.node.files.custody import Manifest, Refusal
from surefoot.spec.files import File
from surefoot.spec.limits import MAX_COPIED_BYTES
from surefoot.spec.text import quoted, to_bytes
from surefoot.store.objects import Objects
from surefoot.wire import link
from surefoot.wire.states import Reason


def stage(manifest: Manifest, directory: bytes, objects: Objects) -> Refusal | None:
    if change := changed_input(manifest, objects, with_store=False):
        return link.Finished(link.Ended(manifest.attempt, Reason.INPUT_CHANGED, evidence=change))
    if not manifest.is_private:
        return None
    try:
        os.mkdir(directory)
    except FileNotFoundError:
        os.makedirs(directory)
    inputs = [file for file in manifest.inputs if not file.path.startswith("/")]
    declared = (*(file.path for file in inputs), *(output.path for output in manifest.outputs))
    for folder in sorted({path.rpartition("/")[0] for path in declared} - {""}):
        os.makedirs(directory + b"/" + to_bytes(folder), exist_ok=True)
    damaged = [f for f in inputs if f.digest and not _place(f, manifest, directory, objects)]
    return link.Unstaged(manifest.attempt, damaged) if damaged else None


def origin(file: File, manifest: Manifest, objects: Objects) -> bytes | None:
    """Give the file outside the attempt's directory that the job reads, unless it gets a copy."""
    if file.in_place:
        return to_bytes(os.path.join(manifest.project, file.path))
    return objects.path_of(file.digest) if file.size > MAX_COPIED_BYTES else None


def changed_input(manifest: Manifest, objects: Objects, with_store: bool) -> str | None:
    for file in manifest.inputs:
        if file.in_place or (with_store and manifest.is_private):
            path = origin(file, manifest, objects)
            if path and file.digest and not objects.digests.is_at(path, file.digest):
                if file.in_place:
                    what = "has changed" if os.path.exists(path) else "has gone"
                    return f"the input {quoted(file.path, 300)} {what} since it was submitted"
                return (
                    f"the input {quoted(file.path, 300)} was written to; a large input is read-only"
                )
    return None


def _place(file: File, manifest: Manifest, directory: bytes, objects: Objects) -> bool:
    target = directory + b"/" + to_bytes(file.path)
    source = origin(file, manifest, objects)
    if source and (file.in_place or _can_stand_for(source, file, objects)):
        os.symlink(source, target)
        return True
    try:
        objects.copy_out(file, target)
    except copying.Damaged:
        return False
    return True


def _can_stand_for(source: bytes, file: File, objects: Objects) -> bool:
    return objects.holds(file.digest) and (not file.mode & 0o100 or os.access(source, os.X_OK))
