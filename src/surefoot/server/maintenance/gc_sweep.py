"""Carry out a `gc` plan in small transactions, so that other work continues between them.

The plan is already out of date, so each transaction checks again that what it removes is unused. A
sweep can stop at any point, and the next pass finishes the work.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Protocol, TypeVar

from surefoot.core.costs import metering
from surefoot.core.files.gc_retention import StoredItem
from surefoot.core.model.usage import UsageTotals
from surefoot.ledger.reader import LedgerReader
from surefoot.ledger.tables.objects import TombstoneRow
from surefoot.ledger.tables.retention import BatchAgeRow, OldNodeRow
from surefoot.protocol.maintenance import Collected
from surefoot.server.maintenance.gc_plan import DIRECTORY, FILE, LOG, GcPlan, Policy, has_live_url
from surefoot.server.transaction import Transaction
from surefoot.storage.store import Store

T = TypeVar("T")
_ROWS_PER_COMMIT = 2000
_THINGS_PER_COMMIT = 200


class GcRunner(Protocol):
    """The ways for a sweep to run its work: in a commit, on a snapshot, or in a thread."""

    async def commit(self, decide: Callable[[Transaction], T]) -> T: ...

    async def read(self, ask: Callable[[LedgerReader], T]) -> T:
        """Run `ask` in a thread, on a snapshot of the ledger."""

    async def work(self, do: Callable[[], T]) -> T:
        """Run `do` in a thread."""


def _slices(things: Sequence[T]) -> Iterator[Sequence[T]]:
    return (
        things[at : at + _THINGS_PER_COMMIT] for at in range(0, len(things), _THINGS_PER_COMMIT)
    )


def tally(
    plan: GcPlan, batches: Sequence[BatchAgeRow], nodes: int, items: Sequence[StoredItem]
) -> Collected:
    sizes = defaultdict(list)
    for item in items:
        sizes[item.kind].append(item.size)
    spared = sum(each.size for each in plan.items) - sum(each.size for each in items)
    return Collected(
        batches=len(batches),
        jobs=sum(row.jobs or 0 for row in batches),
        nodes=nodes,
        files=len(sizes[FILE]),
        file_bytes=sum(sizes[FILE]),
        log_bytes=sum(sizes[LOG]),
        directories=len(sizes[DIRECTORY]),
        directory_bytes=sum(sizes[DIRECTORY]),
        store_bytes_left=plan.store_bytes_left + spared,
        warnings=plan.warnings,
    )


class GcSweep:
    """Deletes what a `GcPlan` lists from the ledger and the store."""

    def __init__(self, runner: GcRunner, store: Store, plan: GcPlan) -> None:
        self._runner = runner
        self._store = store
        self._plan = plan
        self._planned_at, self._uploaded_after = plan.moment.last_id, plan.moment.uploaded_after
        self._spared: set[int] = set()

    async def run(self, policy: Policy) -> Collected:
        plan, commit = self._plan, self._runner.commit
        batches = []
        for row in plan.batches:
            if await commit(partial(self._hide, row.id)):
                batches.append(row)
                await self._delete_rows(partial(_delete_batch_rows, row.id))
            else:
                self._spared.add(row.id)
        # A batch that was reopened since the plan still needs its nodes and directories, and the
        # batches that it reads.
        items = await self._drop_files([p for p in plan.items if p.kind == FILE])
        items += await self._drop_logs([p for p in plan.items if p.kind == LOG])
        nodes = 0
        if not self._spared:
            items += await self._drop_directories([p for p in plan.items if p.kind == DIRECTORY])
            for some in _slices(plan.nodes):
                nodes += await commit(partial(_delete_nodes, some))
        before = plan.moment.wall - policy.record_seconds
        await self._delete_rows(partial(self._delete_old_records, before))
        if batches or policy.is_thorough:
            read = self._runner.read
            for results in _slices(await read(lambda ledger: ledger.retention.unused_results())):
                await commit(partial(_delete_results, results))
            unreferenced = await read(lambda ledger: ledger.retention.unreferenced_tombstones())
            for digests in _slices(unreferenced):
                await commit(partial(_delete_tombstones, digests))
        return tally(plan, batches, nodes, items)

    def _hide(self, batch: int, tx: Transaction) -> bool:
        if batch in tx.state.batches or not tx.ledger.retention.hide_batch(batch, self._planned_at):
            return False
        tx.ledger.usage.roll_up(batch)
        return True

    async def _delete_rows(self, delete_some: Callable[[int, Transaction], int | None]) -> None:
        """Call `delete_some` in one commit after another, until it has gone through every table."""
        table: int | None = 0
        while table is not None:
            table = await self._runner.commit(partial(delete_some, table))

    def _delete_old_records(self, before: float, table: int, tx: Transaction) -> int | None:
        return tx.ledger.retention.delete_old_records(
            before, self._uploaded_after, _ROWS_PER_COMMIT, table
        )

    async def _drop_files(self, items: list[StoredItem]) -> list[StoredItem]:
        dropped: list[StoredItem] = []
        for some in _slices(items):
            unused = await self._runner.commit(partial(self._write_tombstones, some))
            gone = await self._try_to_remove(
                partial(self._store.object_store.remove, [p.name for p in unused]), unused
            )
            await self._runner.commit(settle_tombstones)
            dropped += gone
            if gone != unused:
                break
        return dropped

    def _write_tombstones(self, items: Sequence[StoredItem], tx: Transaction) -> list[StoredItem]:
        """Write a tombstone for each object that is still unused, and return those objects."""
        plan, is_used_since = self._plan, tx.ledger.retention.is_object_used_since
        keeps_orphans = has_live_url(tx.ledger) and not self._store.bucket
        unused = [
            item
            for item in items
            if not (keeps_orphans and item.name in plan.orphans)
            and not is_used_since(item.name, self._planned_at, self._uploaded_after)
        ]
        tx.ledger.objects.save_tombstones(
            [
                TombstoneRow(each.name, each.name in plan.intermediates, deleted=None)
                for each in unused
            ]
        )
        return unused

    async def _drop_logs(self, items: list[StoredItem]) -> list[StoredItem]:
        by_batch: defaultdict[int, list[StoredItem]] = defaultdict(list)
        for item in items:
            by_batch[int(item.name.partition("/")[0])].append(item)
        dropped: list[StoredItem] = []
        for batch, some in by_batch.items():
            if batch not in self._spared and await self._runner.commit(
                partial(self._release_logs, batch)
            ):
                segments = [int(item.name.partition("/")[2]) for item in some]
                dropped += await self._try_to_remove(
                    partial(self._store.logs.remove, batch, segments), some
                )
        return dropped

    def _release_logs(self, batch: int, tx: Transaction) -> bool:
        is_gone = not tx.ledger.batches.get(batch)
        return is_gone or tx.ledger.retention.mark_logs_deleted(batch, self._planned_at)

    async def _drop_directories(self, items: list[StoredItem]) -> list[StoredItem]:
        dropped: list[StoredItem] = []
        for item in items:
            if not item.batch or await self._runner.commit(partial(_has_ended, item.batch)):
                remove = partial(self._store.local.remove_leftover, item.name)
                dropped += await self._try_to_remove(remove, [item])
        return dropped

    async def _try_to_remove(
        self, remove: Callable[[], None], items: list[StoredItem]
    ) -> list[StoredItem]:
        try:
            await self._runner.work(remove)
        except OSError as error:
            first = items[0]
            self._plan.warnings.append(
                f"the {first.kind} {first.name} could not be removed: {error.strerror}"
            )
            return []
        return items


def _delete_batch_rows(batch: int, table: int, tx: Transaction) -> int | None:
    return tx.ledger.retention.delete_batch_rows(batch, _ROWS_PER_COMMIT, table)


def _delete_nodes(rows: Sequence[OldNodeRow], tx: Transaction) -> int:
    totals, ids = UsageTotals(), []
    for planned in rows:
        node = tx.ledger.nodes.find(planned.id)
        if node and node.saved.ended_at == planned.ended_at:
            metering.add_node(totals, node, tx.state.prices.get(node.pool, ()), 0)
            ids.append(node.id)
    tx.ledger.usage.add(totals)
    tx.ledger.retention.delete_nodes(ids)
    return len(ids)


def _delete_results(results: Sequence[int], tx: Transaction) -> None:
    tx.ledger.retention.delete_results_if_unused(results)


def _delete_tombstones(digests: Sequence[str], tx: Transaction) -> None:
    """Delete the tombstones that are no longer needed.

    A tombstone stays while an older attempt is live, because that attempt may have relied on the
    deleted object.
    """
    live = (attempt for node in tx.state.nodes.values() for attempt in node.attempts)
    tx.ledger.retention.delete_tombstones_if_unused(digests, min(live, default=tx.state.next_id()))


def settle_tombstones(tx: Transaction) -> None:
    """Mark pending tombstones as deleted, with a new id.

    Call this only when no deletion is in progress, so that any object stored from now on stays.
    """
    if tx.ledger.objects.mark_tombstones_deleted(tx.state.next_id()):
        tx.ledger.settings.save_last_id(tx.state.last_id)


def _has_ended(batch: int, tx: Transaction) -> bool:
    return batch not in tx.state.batches
