"""Retry or redo jobs, and say if their inputs have changed since the batch was submitted.

A batch keeps its inputs as they were, so mending an input and retrying does not use the mended one.
"""

import os
from collections.abc import Iterator
from contextlib import suppress

from surefoot.client.api import Client
from surefoot.client.files import FileClient
from surefoot.disk.digests import Digests
from surefoot.disk.inputs import walk_input
from surefoot.spec.text import quoted, to_bytes
from surefoot.wire.files import SubmittedInput
from surefoot.wire.states import Action
from surefoot.wire.views import Steered

_NAMED = 3


def run_again(client: Client, action: Action, address: str) -> Steered:
    files = FileClient(client)
    # Only steps with jobs to run are listed. A retry may be over at once, and a redo makes them so.
    if action is Action.RETRY:
        address = client.wait(address, 0).address
        submitted = list(files.submitted_inputs(address))
    steered = client.steer(action, address)
    if action is Action.REDO:
        submitted = list(files.submitted_inputs(steered.status.address))
    if steered.changed:
        digests = Digests(client.home.digests)
        changed = dict.fromkeys(path for each in submitted for path in _changes(each, digests))
        if changed:
            steered.warnings.insert(0, _warning(list(changed), steered.status.id))
    return steered


def _changes(submitted: SubmittedInput, digests: Digests) -> Iterator[str]:
    if not os.path.isdir(to_bytes(submitted.project)):
        return  # It was submitted from another machine.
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


def _warning(changed: list[str], batch: int) -> str:
    names = ", ".join(quoted(path, 200) for path in changed[:_NAMED])
    if len(changed) > _NAMED:
        names += f" and {len(changed) - _NAMED:,} more"
    subject = f"the input {names} has" if len(changed) == 1 else f"the inputs {names} have"
    return (
        f"{subject} changed since batch {batch} was submitted, and its jobs will not get the new "
        "version. To use that, submit the work again with surefoot run: jobs whose inputs are "
        "unchanged come from the cache."
    )
