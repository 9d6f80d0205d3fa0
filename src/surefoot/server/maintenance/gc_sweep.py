"""Carry out a `gc` plan in small transactions, so that other work continues between them.

The plan is already out of date, so each transaction checks again that what it removes is unused. A
sweep can stop at any point, and the next pass finishes the work.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Protocol, TypeVar

from surefoot.core.costs import metering
from surefoot.core.files.retention import StoredItem
from surefoot.core.model.state import State
from surefoot.ledger import usage
from surefoot.ledger.drivers.base import Database, Row, queries_named
from surefoot.ledger.load_state import node_from
from surefoot.protocol.maintenance import Collected
from surefoot.server.maintenance.gc_plan import DIRECTORY, FILE, LOG, GcPlan, Policy, has_live_url
from surefoot.storage.store import Store

T = TypeVar("T")
_ROWS_PER_COMMIT = 2000
_THINGS_PER_COMMIT = 200


class GcRunner(Protocol):
    """The ways for a sweep to run its work: in a commit, on a snapshot, or in a thread."""

    async def commit(self, decide: Callable[[State], T]) -> T: ...

    async def read(self, ask: Callable[[Database], T]) -> T:
        """Run `ask` in a thread, on a snapshot of the ledger."""

    async def work(self, do: Callable[[], T]) -> T:
        """Run `do` in a thread."""


def _slices(things: Sequence[T]) -> Iterator[Sequence[T]]:
    return (
        things[at : at + _THINGS_PER_COMMIT] for at in range(0, len(things), _THINGS_PER_COMMIT)
    )


def tally(
    plan: GcPlan, batches: Sequence[Row], nodes: int, pieces: Sequence[StoredItem]
) -> Collected:
    sizes = defaultdict(list)
    for piece in pieces:
        sizes[piece.kind].append(piece.size)
    spared = sum(each.size for each in plan.pieces) - sum(each.size for each in pieces)
    return Collected(
        batches=len(batches),
        jobs=sum(row["jobs"] or 0 for row in batches),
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

    def __init__(self, runner: GcRunner, database: Database, store: Store, plan: GcPlan) -> None:
        self._runner = runner
        self._database = database
        self._store = store
        self._plan = plan
        self._guard = {"planned_at": plan.moment.last_id, "sent_after": plan.moment.sent_after}
        self._spared: set[int] = set()

    async def run(self, policy: Policy) -> Collected:
        plan, commit = self._plan, self._runner.commit
        batches = []
        for row in plan.batches:
            if await commit(partial(self._hide, row["id"])):
                batches.append(row)
                await self._delete_rows("purge_", batch=row["id"])
            else:
                self._spared.add(row["id"])
        # A batch that was reopened since the plan still needs its nodes and directories, and the
        # batches that it reads.
        pieces = await self._drop_files([p for p in plan.pieces if p.kind == FILE])
        pieces += await self._drop_logs([p for p in plan.pieces if p.kind == LOG])
        nodes = 0
        if not self._spared:
            pieces += await self._drop_directories([p for p in plan.pieces if p.kind == DIRECTORY])
            for some in _slices(plan.nodes):
                nodes += await commit(partial(self._forget_nodes, some))
        before = plan.moment.wall - policy.record_seconds
        await self._delete_rows("expire_", records_before=before, **self._guard)
        if batches or policy.is_thorough:
            for query, forget in (
                ("unused_results", self._forget_results),
                ("spent_tombstones", self._forget_tombstones),
            ):
                for some in _slices(await self._runner.read(partial(_ask, query))):
                    await commit(partial(forget, some))
        return tally(plan, batches, nodes, pieces)

    def _hide(self, batch: int, state: State) -> bool:
        if batch in state.batches or not self._database.one(
            "hide_batch", batch=batch, **self._guard
        ):
            return False
        usage.roll_up(self._database, batch)
        return True

    async def _delete_rows(self, prefix: str, **parameters: object) -> None:
        todo = queries_named(prefix)

        def delete_some(queries: list[str], _state: State) -> list[str]:
            """Delete one commit's worth of rows. Return the queries that may have more left."""
            left = _ROWS_PER_COMMIT
            for at, query in enumerate(queries):
                if (left := left - self._database.changed(query, limit=left, **parameters)) <= 0:
                    return queries[at:]
            return []

        while todo:
            todo = await self._runner.commit(partial(delete_some, todo))

    async def _drop_files(self, pieces: list[StoredItem]) -> list[StoredItem]:
        dropped: list[StoredItem] = []
        for some in _slices(pieces):
            doomed = await self._runner.commit(partial(self._bury, some))
            gone = await self._tried(
                partial(self._store.object_store.remove, [p.name for p in doomed]), doomed
            )
            await self._runner.commit(partial(settle_tombstones, self._database))
            dropped += gone
            if gone != doomed:
                break
        return dropped

    def _bury(self, pieces: Sequence[StoredItem], _state: State) -> list[StoredItem]:
        database, plan = self._database, self._plan
        keeps_orphans = has_live_url(database) and not self._store.bucket
        doomed = [
            piece
            for piece in pieces
            if not (keeps_orphans and piece.name in plan.orphans)
            and not database.one("object_wanted_since", digest=piece.name, **self._guard)
        ]
        rows = ({"digest": p.name, "intermediate": p.name in plan.intermediates} for p in doomed)
        database.write("save_tombstone", [row | {"deleted": None} for row in rows])
        return doomed

    async def _drop_logs(self, pieces: list[StoredItem]) -> list[StoredItem]:
        by_batch: defaultdict[int, list[StoredItem]] = defaultdict(list)
        for piece in pieces:
            by_batch[int(piece.name.partition("/")[0])].append(piece)
        dropped: list[StoredItem] = []
        for batch, some in by_batch.items():
            if batch not in self._spared and await self._runner.commit(
                partial(self._let_go, batch)
            ):
                segments = [int(piece.name.partition("/")[2]) for piece in some]
                dropped += await self._tried(
                    partial(self._store.logs.remove, batch, segments), some
                )
        return dropped

    def _let_go(self, batch: int, _state: State) -> bool:
        is_gone = not self._database.one("batch", id=batch)
        return is_gone or bool(self._database.one("drop_logs", batch=batch, **self._guard))

    async def _drop_directories(self, pieces: list[StoredItem]) -> list[StoredItem]:
        dropped: list[StoredItem] = []
        for piece in pieces:
            if not piece.batch or await self._runner.commit(partial(_has_ended, piece.batch)):
                remove = partial(self._store.local.remove_leftover, piece.name)
                dropped += await self._tried(remove, [piece])
        return dropped

    async def _tried(
        self, remove: Callable[[], None], pieces: list[StoredItem]
    ) -> list[StoredItem]:
        try:
            await self._runner.work(remove)
        except OSError as error:
            first = pieces[0]
            self._plan.warnings.append(f"the {first.kind} {first.name} stays: {error.strerror}")
            return []
        return pieces

    def _forget_nodes(self, rows: Sequence[Row], state: State) -> int:
        totals, ids = metering.Totals(), []
        for planned in rows:
            row = self._database.one("node", id=planned["id"])
            if row and row["ended_at"] == planned["ended_at"]:
                metering.add_node(totals, node_from(row), state.prices.get(row["pool"], ()), 0)
                ids.append({"id": row["id"]})
        usage.add_usage(self._database, totals)
        for query in queries_named("forget_node_"):
            self._database.write(query, ids)
        return len(ids)

    def _forget_results(self, rows: Sequence[Row], _state: State) -> None:
        ids = [dict(row) for row in rows if not self._database.one("result_in_use", **row)]
        for query in queries_named("forget_result_"):
            self._database.write(query, ids)

    def _forget_tombstones(self, rows: Sequence[Row], state: State) -> None:
        """Delete the tombstones that are no longer needed.

        A tombstone stays while an older attempt is live, because that attempt may have relied on
        the deleted object.
        """
        live = (attempt for node in state.nodes.values() for attempt in node.attempts)
        oldest = min(live, default=state.next_id())
        self._database.write(
            "delete_spent_tombstone", [{**r, "oldest_attempt": oldest} for r in rows]
        )


def settle_tombstones(database: Database, state: State) -> None:
    """Mark pending tombstones as deleted, with a new id.

    Call this only when no deletion is in progress, so that any object stored from now on stays.
    """
    if database.changed("settle_tombstones", deleted=state.next_id()):
        database.all("save_counter", last_id=state.last_id)


def _ask(query: str, database: Database) -> list[Row]:
    return database.all(query)


def _has_ended(batch: int, state: State) -> bool:
    return batch not in state.batches
