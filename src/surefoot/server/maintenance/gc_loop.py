"""Decide when `gc` runs: on request, every hour, and more often if the store has a size cap."""

import asyncio
import logging
import os
import shutil
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from math import inf
from typing import TypeVar

from surefoot.conda.removal import Removal
from surefoot.core.model.changes import Effects
from surefoot.core.model.state import State
from surefoot.errors import SurefootError, Unavailable
from surefoot.home import MAX_LOG_BYTES, Home
from surefoot.ledger.reader import LedgerReader
from surefoot.protocol import link
from surefoot.protocol.maintenance import Collect, Collected
from surefoot.server.commit_queue import CommitQueue
from surefoot.server.maintenance import gc_plan
from surefoot.server.maintenance.gc_plan import GcPlan, Moment, Policy
from surefoot.server.maintenance.gc_sweep import GcSweep, settle_tombstones, tally
from surefoot.server.nodes.connections import NodeConnections
from surefoot.server.read_view import ReadView
from surefoot.server.transaction import Transaction
from surefoot.spec.config import Config
from surefoot.storage.store import Store

T = TypeVar("T")
_log = logging.getLogger(__name__)
_EVERY_SECONDS, _EVERY_SECONDS_WITH_CAP = 3600.0, 60.0
_REST_PER_SECOND_OF_WORK = 20
_SHORTEST_REST_SECONDS = 1.0
_UNFINISHED_KEPT_SECONDS = 24 * 3600
# This counts from the start of an upload, so it must be longer than any real upload.
_DIRECT_UPLOAD_SECONDS = 7 * 86400
_DIGESTS_KEPT_SECONDS = 30 * 86400


def _unneeded_before(plan: GcPlan, policy: Policy) -> float:
    """Return a time that is earlier than every batch that is kept."""
    oldest = plan.oldest_kept
    return min(plan.moment.wall - policy.history_seconds, oldest.submitted_at if oldest else inf)


def _ledger_id(tx: Transaction) -> bytes:
    return tx.ledger.settings.save_if_missing("id", os.urandom(8).hex().encode())


class GarbageCollector:
    """Runs `gc` passes, in the background and on request. Each pass plans, then deletes."""

    def __init__(
        self,
        home: Home,
        config: Config,
        store: Store,
        *,
        view: ReadView,
        commits: CommitQueue,
        links: NodeConnections,
        arriving: Iterable[int],
        finish_shrinking: Callable[[], None],
    ) -> None:
        """`arriving` holds, at any moment, the batches that are still being submitted."""
        self.lock = asyncio.Lock()
        """While this lock is held, no other task deletes anything from the store."""
        self._home = home
        self._config = config
        self._store = store
        self._view = view
        self._commits = commits
        self._links = links
        self._arriving = arriving
        self._finish_shrinking = finish_shrinking
        self._has_ended_batches = False
        self._is_settled = False
        """False if an interrupted pass may have left tombstones that are not settled.

        No commit can refer to the objects of such tombstones until they are settled.
        """

    def on_committed(self, effects: Effects, _state: State) -> None:
        self._has_ended_batches |= bool(effects.ended_batches)

    def on_reloaded(self) -> None:
        pass

    async def commit(self, decide: Callable[[Transaction], T]) -> T:
        return await self._commits.request(decide, may_use_reserve=True)

    async def read(self, ask: Callable[[LedgerReader], T]) -> T:
        return await self._view.on_snapshot(ask)

    async def work(self, do: Callable[[], T]) -> T:
        return await asyncio.to_thread(do)

    async def ledger_id(self) -> str:
        """Return the id by which the store knows this ledger."""
        return ((self._view.ledger.settings.get("id")) or await self.commit(_ledger_id)).decode()

    async def run(self) -> None:
        is_capped, last = self._config.max_store_bytes is not None, time.time()
        every = _EVERY_SECONDS_WITH_CAP if is_capped else _EVERY_SECONDS
        while True:
            self._view.ledger.raise_if_damaged()
            began = time.monotonic()
            try:
                if not self._is_settled:
                    last = await self._begin()
                if abs(time.time() - last) > every or (is_capped and self._has_ended_batches):
                    self._has_ended_batches, last = False, time.time()
                    done = await self.collect(Collect(), is_thorough=False)
                    if done.batches or done.files or done.conda_bytes or done.warnings:
                        said = ". ".join((f"gc removed {done}", *done.warnings))
                        _log.info("%s", said, extra={"fields": {"event": "gc"}})
            except (SurefootError, OSError) as error:
                _log.error("gc failed, and will be tried again: %s", error)
            rest = _REST_PER_SECOND_OF_WORK * (time.monotonic() - began)
            await asyncio.sleep(min(_EVERY_SECONDS, max(_SHORTEST_REST_SECONDS, rest)))

    async def _begin(self) -> float:
        """Settle leftover tombstones and sign the store. Return the time of the last pass."""

        def decide(tx: Transaction) -> tuple[bytes, bytes]:
            settle_tombstones(tx)
            return _ledger_id(tx), tx.ledger.settings.save_if_missing(
                "gc_at", b"%d" % tx.state.wall
            )

        async with self.lock:
            ledger_id, last = await self.commit(decide)
            self._is_settled = True
            # A fault in the store must not stop old history from being removed from the ledger.
            with suppress(OSError):
                await self.work(partial(self._store.sign, ledger_id.decode()))
        return float(last)

    async def collect(self, asked: Collect, is_thorough: bool = True) -> Collected:
        config, view = self._config, self._view
        kept, cap = config.keep_history_seconds, config.max_store_bytes
        cap = cap if asked.max_store_bytes is None else asked.max_store_bytes
        policy = Policy(
            kept if asked.older_than_seconds is None else asked.older_than_seconds,
            kept,
            inf if cap is None else cap,
            asked.intermediates,
            is_thorough,
            asked.missing_links,
        )

        def prepare(state: State) -> Callable[[LedgerReader], GcPlan]:
            moment = Moment(time.time(), state.last_id, set(self._arriving))
            return partial(gc_plan.plan, self._store, policy, moment)

        await self._begin()
        async with self.lock:
            try:
                plan = await view.on_snapshot_with_state(prepare)
            except OSError as error:
                raise Unavailable(f"the store cannot be listed: {error.strerror}.") from None
            if asked.dry_run:
                done = tally(plan, plan.batches, len(plan.nodes), plan.items)
                done.dry_run = True
                await self.work(partial(self._remove_environments, plan, policy, done))
                return done
            size = view.ledger.size_bytes()
            try:
                done = await GcSweep(self, self._store, plan).run(policy)
                await self.work(partial(self._remove_environments, plan, policy, done))
                await self._tidy(plan, policy, has_freed=bool(done.batches) or is_thorough)
            except Unavailable as error:
                self._is_settled = False
                cause = view.health.last_error or error
                raise Unavailable(
                    "gc stopped before it finished, and it is safe to run it again. The cause "
                    f"was: {cause}"
                ) from None
            done.ledger_bytes = max(0, size - view.ledger.size_bytes())
            return done

    def _remove_environments(self, plan: GcPlan, policy: Policy, done: Collected) -> None:
        removal = Removal(_unneeded_before(plan, policy), done.dry_run)
        # `debug` builds in the home's own store, even if the server's store is elsewhere.
        for store in {self._store.local.directory, os.path.realpath(self._home.store)}:
            removal.sweep(store)
        done.conda_environments, done.conda_bytes = removal.environments, removal.size_bytes

    async def _tidy(self, plan: GcPlan, policy: Policy, has_freed: bool) -> None:
        wall, oldest = plan.moment.wall, plan.oldest_kept
        before = _unneeded_before(plan, policy)
        first = oldest.id if oldest else max((row.id + 1 for row in plan.batches), default=0)

        def decide(tx: Transaction) -> None:
            tx.ledger.settings.save("gc_at", b"%d" % wall)
            sweep = link.Sweep(int(max(0, before) * 1e6), min((first, *tx.state.batches)))
            self._links.send_to_remote_nodes(tx, sweep)

        await self.commit(decide)
        await self.work(self._tidy_home)
        if direct := self._store.direct:
            try:
                await self.work(lambda: direct.drop_unfinished(_DIRECT_UPLOAD_SECONDS))
            except OSError as error:
                plan.warnings.append(f"abandoned uploads could not be removed: {error.strerror}")
        if policy.missing_links:
            await self.work(self._store.local.symlinks.forget_missing)
        while has_freed and await self.commit(lambda tx: tx.ledger.shrink_a_little()):
            pass
        if has_freed:
            await self.work(self._finish_shrinking)

    def _tidy_home(self) -> None:
        self._store.local.drop_unfinished(_UNFINISHED_KEPT_SECONDS)
        self._store.local.digests.forget(_DIGESTS_KEPT_SECONDS)
        with suppress(OSError):
            if os.path.getsize(log := self._home.server_log) > MAX_LOG_BYTES:
                shutil.copyfile(log, f"{log}.old")
                # Truncate instead of renaming: the file is this process's stderr, open for
                # appending.
                os.truncate(log, 0)
