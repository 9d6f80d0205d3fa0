"""Read the sheets and lists that steps have made, in a thread, for the steps that wait for them."""

import asyncio
import logging
from functools import partial
from hashlib import sha256

from surefoot.core.model.changes import Effects
from surefoot.core.model.pending import PendingTable
from surefoot.core.model.state import State
from surefoot.core.model.steps import TableRows
from surefoot.errors import BadInput
from surefoot.server.commit_queue import CommitQueue
from surefoot.server.files import results
from surefoot.server.files.late_rows import table_rows
from surefoot.server.read_view import ReadView
from surefoot.server.transaction import Transaction
from surefoot.spec.batch import StepSpec
from surefoot.spec.files import File
from surefoot.spec.limits import MAX_MADE_SHEET_BYTES
from surefoot.spec.text import quoted
from surefoot.spec.units import format_bytes
from surefoot.storage.object_store import ObjectStore

_log = logging.getLogger(__name__)
_AT_ONCE = 4
_RETRY_SECONDS = 1.0


def read_table(store: ObjectStore, spec: StepSpec, file: File) -> TableRows | None:
    """Return the rows or the problem with them, or None if the file is lost. This blocks."""
    if file.size > MAX_MADE_SHEET_BYTES:
        return (
            f"{quoted(file.path)} is {format_bytes(file.size)}; the limit for a sheet or a list "
            f"that a step makes is {format_bytes(MAX_MADE_SHEET_BYTES)}"
        )
    if store.missing([file.digest]):
        return None
    data = b"".join(store.read(file.digest))
    return parse_table(spec, file, data) if sha256(data).hexdigest() == file.digest else None


def parse_table(spec: StepSpec, file: File, data: bytes) -> TableRows:
    try:
        return table_rows(spec, file.path, lambda _: data)
    except BadInput as error:
        return str(error)
    except Exception as error:  # A library may refuse a job's output in a way of its own.
        _log.error("a sheet that a step made could not be parsed", exc_info=error)
        return f"{quoted(file.path)} could not be parsed: {error!r}"


def on_read(wanted: PendingTable, rows: TableRows | None, tx: Transaction) -> None:
    state, step = tx.state, wanted.step
    if state.pending.tables.get((step, wanted.file.digest)) is not wanted:
        return  # The state has been loaded again since.
    del state.pending.tables[step, wanted.file.digest]
    if state.batches.get(step.batch.id) is not step.batch:
        return
    if rows is not None:
        step.hints.tables[wanted.file.digest] = rows
    elif wanted.maker and wanted.maker[1] not in wanted.maker[0].derived.unfinished_at:
        tx.save()
        results.recompute(tx, *wanted.maker, wanted.file)
    for positions in wanted.waiting:
        state.pending.cache_to_check[step].add(positions)


class MadeTables:
    """Starts reading each file that a placeholder waits for, and posts the result as a commit."""

    def __init__(self, commits: CommitQueue, view: ReadView, store: ObjectStore) -> None:
        self._commits = commits
        self._view = view
        self._store = store
        self._tasks: set[asyncio.Task[None]] = set()
        self._turns = asyncio.Semaphore(_AT_ONCE)

    def on_committed(self, effects: Effects, _state: State) -> None:
        for wanted in effects.tables_to_read:
            task = asyncio.create_task(self._read(wanted))
            self._tasks.add(task)
            task.add_done_callback(self._tasks.discard)

    def on_reloaded(self) -> None:
        for task in self._tasks:
            task.cancel()

    async def _read(self, wanted: PendingTable) -> None:
        async with self._turns:
            while True:
                try:
                    rows = await asyncio.to_thread(
                        read_table, self._store, wanted.spec, wanted.file
                    )
                    break
                except OSError as error:
                    self._view.health.note_error(f"the store cannot be read: {error.strerror}.")
                    await asyncio.sleep(_RETRY_SECONDS)
        self._commits.post(partial(on_read, wanted, rows))
