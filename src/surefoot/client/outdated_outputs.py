"""Find files that look like a batch's results, although the batch omitted their jobs."""

import os

from surefoot.client.api import Client
from surefoot.client.files import FileClient
from surefoot.protocol.states import NoteKind
from surefoot.protocol.views import Notes
from surefoot.spec.text import quoted, to_bytes

_EXAMPLES = 10


def outdated_outputs(client: Client, address: str) -> list[Notes]:
    found = [
        f"{job.job}: {quoted(path, 300)}"
        for job in FileClient(client).omitted_outputs(address)
        for path in job.outputs
        if os.path.lexists(to_bytes(job.destination + path))
    ]
    return [Notes(NoteKind.OUTDATED, len(found), found[:_EXAMPLES])] if found else []
