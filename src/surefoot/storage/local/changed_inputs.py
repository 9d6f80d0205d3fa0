"""Compare a batch's inputs, as they were submitted, with the files that are on disk now."""

import os
from collections.abc import Iterator
from contextlib import suppress

from surefoot.protocol.files import SubmittedInput
from surefoot.spec.paths import PIPELINE_FOLDER, SCRIPTS_FOLDER
from surefoot.spec.text import to_bytes
from surefoot.storage.local.digests import Digests
from surefoot.storage.local.input_listing import walk_input


def is_in_project(submitted: SubmittedInput) -> bool:
    """Return False for an installed pipeline's files, as the batch does not record their place."""
    return not submitted.files[0].path.startswith((PIPELINE_FOLDER, SCRIPTS_FOLDER))


def is_on_this_machine(submitted: SubmittedInput) -> bool:
    return os.path.isdir(to_bytes(submitted.project))


def changed_paths(submitted: SubmittedInput, digests: Digests) -> Iterator[str]:
    """Yield the files that differ or are gone, and the files that are new in a directory."""
    if not (is_on_this_machine(submitted) and is_in_project(submitted)):
        return
    for file in submitted.files:
        path = to_bytes(os.path.join(submitted.project, file.path))
        if file.digest and not digests.is_at(path, file.digest):
            yield file.path
    top = submitted.files[0].path
    if submitted.is_whole and top.endswith("/"):
        known = {file.path.rstrip("/") for file in submitted.files}
        with suppress(OSError):
            listed = walk_input(submitted.project, top.rstrip("/"))
            yield from (path for path, _ in listed if path not in known)
