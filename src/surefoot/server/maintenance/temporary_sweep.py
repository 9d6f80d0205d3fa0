"""Delete the temporary outputs that no job needs any more, while their batches run.

Deletion has the same three steps as in `gc`. An object stays marked as due until its bytes are
gone, so the next server finishes a deletion that a crash interrupted.
"""

import asyncio
import logging
import time
from collections.abc import Callable, Container
from functools import partial

from surefoot.core.files import temporary
from surefoot.core.model.changes import Effects
from surefoot.core.model.state import State
from surefoot.errors import SurefootError
from surefoot.ledger.tables.objects import TombstoneRow
from surefoot.ledger.tables.temporary_files import TemporaryUseRow
from surefoot.server.maintenance.gc_loop import GarbageCollector
from surefoot.server.maintenance.gc_sweep import settle_tombstones
from surefoot.server.read_view import ReadView
from surefoot.server.transaction import Transaction
from surefoot.storage.store import Store

_log = logging.getLogger(__name__)
_OBJECTS_PER_COMMIT = 200
_REST_PER_SECOND_OF_WORK = 2
_LONGEST_REST_SECONDS = 1.0
_RETRY_SECONDS = 10.0


def write_tombstones(digests: list[str], pinned: Container[str], tx: Transaction) -> list[str]:
    """Write a tombstone for each of these objects that nothing needs, and return those objects."""
    files = tx.ledger.temporary_files
    unused = [
        digest
        for digest in digests
        if digest not in pinned
        and not any(_is_needed(tx.state, use) for use in files.uses(digest))
        and not files.has_other_use(digest)
    ]
    # Whichever job still needs an object marks the object as due again in its turn.
    files.clear_due(set(digests).difference(unused))
    # They are not marked as intermediate. If a later run wants one published, it must be made.
    tx.ledger.objects.save_tombstones([TombstoneRow(each, False, None) for each in unused])
    return unused


def _is_needed(state: State, use: TemporaryUseRow) -> bool:
    if use.is_held:
        return True
    batch, job_at = state.batches.get(use.batch), range(use.position, use.position + 1)
    return batch is not None and not temporary.unneeded(batch.by_name[use.name], job_at)


def finish(deleted: list[str], tx: Transaction) -> None:
    settle_tombstones(tx)
    tx.ledger.temporary_files.clear_due(deleted)


class TemporarySweep:
    """Deletes released temporary outputs from the store, and from the nodes' caches."""

    def __init__(
        self,
        store: Store,
        view: ReadView,
        collector: GarbageCollector,
        evict: Callable[[Transaction, list[str]], None],
    ) -> None:
        self._store = store
        self._view = view
        self._collector = collector
        self._evict = evict
        self._may_have_work = asyncio.Event()
        self._may_have_work.set()

    def on_committed(self, effects: Effects, _state: State) -> None:
        if effects.has_released_files or effects.ended_batches:
            self._may_have_work.set()

    def on_reloaded(self) -> None:
        pass

    async def run(self) -> None:
        while await self._may_have_work.wait():
            self._may_have_work.clear()
            began = time.monotonic()
            try:
                while due := self._view.ledger.temporary_files.due(_OBJECTS_PER_COMMIT):
                    async with self._collector.lock:
                        await self._drop(sorted(set(due)))
                    if len(due) < _OBJECTS_PER_COMMIT:
                        break
                # Objects that are released during the rest then share their commits.
                rest = _REST_PER_SECOND_OF_WORK * (time.monotonic() - began)
                await asyncio.sleep(min(rest, _LONGEST_REST_SECONDS))
            except (SurefootError, OSError) as error:
                _log.error("temporary outputs were not dropped, and will be tried again: %s", error)
                await asyncio.sleep(_RETRY_SECONDS)
                self._may_have_work.set()

    async def _drop(self, digests: list[str]) -> None:
        commit, work = self._collector.commit, self._collector.work
        ledger_id = await self._collector.ledger_id()
        pinned = await work(partial(self._pinned_by_store, digests, ledger_id))
        unused = await commit(partial(write_tombstones, digests, pinned))
        if not unused:
            return
        try:
            await work(partial(self._store.object_store.remove, unused))
        except OSError:
            await commit(settle_tombstones)
            raise

        def decide(tx: Transaction) -> None:
            finish(unused, tx)
            self._evict(tx, unused)

        await commit(decide)

    def _pinned_by_store(self, digests: list[str], ledger_id: str) -> set[str]:
        """Return the objects that published links, or another ledger, may depend on."""
        if self._store.other_ledgers(ledger_id):
            return set(digests)
        return {note.digest for note in self._store.local.symlinks.notes()}
