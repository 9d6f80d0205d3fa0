"""Say what `redo` is about to do."""

from contextlib import suppress

from surefoot.cli import display
from surefoot.client.api import Client
from surefoot.errors import NotFound
from surefoot.protocol.redo import RedoPreview
from surefoot.spec.text import counted, shortened

_NUMBERS_WIDTH, _NOTE_WIDTH = 60, 2000


def _preview(client: Client, address: str) -> RedoPreview:
    return client.get("redo-preview", address, RedoPreview, None)


def notes_about_chunks(client: Client, address: str) -> list[str]:
    # An older server has no preview. If the address is what is missing, the redo itself says so.
    with suppress(NotFound):
        return [shortened(each, _NOTE_WIDTH) for each in _preview(client, address).chunks]
    return []


def print_preview(client: Client, address: str, as_json: bool) -> None:
    preview = _preview(client, address)
    if as_json:
        display.print_json(preview)
        return
    if not preview.steps:
        display.note("nothing to redo: none of these jobs has succeeded.")
        return
    rows = [
        (step.address, f"{step.jobs:,}", shortened(step.numbers, _NUMBERS_WIDTH))
        for step in preview.steps
    ]
    rows += [
        (step.address, f"{step.ended + step.running:,}", "(dependent jobs)")
        for step in preview.dependants
    ]
    display.print_table(("STEP", "JOBS", "WHICH"), rows)
    for sentence in (*preview.chunks, *preview.consequences):
        print(sentence)
    print(f"This would redo {counted(preview.batch.jobs, 'job')}. Nothing was changed.", flush=True)
    for warning in preview.batch.warnings:
        display.note(warning)
