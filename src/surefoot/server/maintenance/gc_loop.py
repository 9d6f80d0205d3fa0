"""Decide when `gc` runs: on request, every hour, and more often if the store has a size cap."""

import asyncio
import logging
import os
import shutil
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from math import inf
from typing import TypeVar

from surefoot.core.model.state import Effects, State
from surefoot.errors import SurefootError, Unavailable
from surefoot.home import MAX_LOG_BYTES, Home
from surefoot.ledger.drivers.base import Database
from surefoot.protocol import link
from surefoot.protocol.maintenance import Collect, Collected
from surefoot.server.commit_loop import CommitLoop
from surefoot.server.maintenance import gc_plan
from surefoot.server.maintenance.gc_plan import GcPlan, Moment, Policy
from surefoot.server.maintenance.gc_sweep import GcSweep, settle_tombstones, tally
from surefoot.server.nodes.connections import NodeConnections
from surefoot.server.snapshots import on_snapshot
from surefoot.spec.config import Config
from surefoot.storage.store import Store

T = TypeVar("T")
_log = logging.getLogger(__name__)
_EVERY_SECONDS, _EVERY_SECONDS_WITH_CAP = 3600.0, 60.0
_REST_PER_SECOND_OF_WORK = 20
_SHORTEST_REST_SECONDS = 1.0
_UNFINISHED_KEPT_SECONDS = 24 * 3600
_DIGESTS_KEPT_SECONDS = 30 * 86400


class GarbageCollector:
    """Runs `gc` passes, in the background and on request. Each pass plans, then deletes."""

    def __init__(
        self, home: Home, config: Config, commits: CommitLoop, links: NodeConnections, store: Store
    ) -> None:
        self.lock = asyncio.Lock()
        """While this lock is held, no other task deletes anything from the store."""
        self._home = home
        self._config = config
        self._commits = commits
        self._links = links
        self._store = store
        self._has_news = False
        self._is_settled = False
        """False if an interrupted pass may have left tombstones that are not settled.

        No commit can refer to the objects of such tombstones until they are settled.
        """
        commits.listeners.append(self)

    def on_committed(self, effects: Effects) -> None:
        self._has_news |= bool(effects.ended_batches)

    def on_reloaded(self) -> None:
        pass

    async def commit(self, decide: Callable[[State], T]) -> T:
        return await self._commits.request(decide, may_use_reserve=True)

    async def read(self, ask: Callable[[Database], T]) -> T:
        return await on_snapshot(self._commits, lambda: ask)

    async def work(self, do: Callable[[], T]) -> T:
        return await asyncio.to_thread(do)

    async def run(self) -> None:
        is_capped, last = self._config.max_store_bytes is not None, time.time()
        every = _EVERY_SECONDS_WITH_CAP if is_capped else _EVERY_SECONDS
        while True:
            if (database := self._commits.database).has_met_damage():
                raise database.corrupt("a query could not read it")
            began = time.monotonic()
            try:
                if not self._is_settled:
                    last = await self._begin()
                if abs(time.time() - last) > every or (is_capped and self._has_news):
                    self._has_news, last = False, time.time()
                    done = await self.collect(Collect(), is_thorough=False)
                    if done.batches or done.files or done.warnings:
                        said = ". ".join((f"gc removed {done}", *done.warnings))
                        _log.info("%s", said, extra={"fields": {"event": "gc"}})
            except (SurefootError, OSError) as error:
                _log.error("gc failed, and will be tried again: %s", error)
            rest = _REST_PER_SECOND_OF_WORK * (time.monotonic() - began)
            await asyncio.sleep(min(_EVERY_SECONDS, max(_SHORTEST_REST_SECONDS, rest)))

    async def _begin(self) -> float:
        """Settle leftover tombstones and sign the store. Return the time of the last pass."""
        database = self._commits.database

        def decide(state: State) -> tuple[bytes, bytes]:
            settle_tombstones(database, state)
            database.all("insert_setting", name="id", value=os.urandom(8).hex().encode())
            database.all("insert_setting", name="gc_at", value=b"%d" % state.wall)
            return database.one("setting", name="id")[0], database.one("setting", name="gc_at")[0]

        async with self.lock:
            ledger, last = await self.commit(decide)
            self._is_settled = True
            # A fault in the store must not stop old history from being removed from the ledger.
            with suppress(OSError):
                await self.work(partial(self._store.sign, ledger.decode()))
        return float(last)

    async def collect(self, asked: Collect, is_thorough: bool = True) -> Collected:
        config, commits = self._config, self._commits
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

        def at_once() -> Callable[[Database], GcPlan]:
            moment = Moment(time.time(), commits.state.last_id, set(commits.arriving))
            return partial(gc_plan.plan, self._store, policy, moment)

        await self._begin()
        async with self.lock:
            try:
                plan = await on_snapshot(commits, at_once)
            except OSError as error:
                raise Unavailable(f"the store cannot be listed: {error.strerror}.") from None
            if asked.dry_run:
                done = tally(plan, plan.batches, len(plan.nodes), plan.pieces)
                done.dry_run = True
                return done
            size = commits.database.size()
            try:
                done = await GcSweep(self, commits.database, self._store, plan).run(policy)
                await self._tidy(plan, policy, has_freed=bool(done.batches) or is_thorough)
            except Unavailable as error:
                self._is_settled = False
                cause = commits.last_error or error
                raise Unavailable(
                    f"gc stopped part of the way, and can be run again: {cause}"
                ) from None
            done.ledger_bytes = max(0, size - commits.database.size())
            return done

    async def _tidy(self, plan: GcPlan, policy: Policy, has_freed: bool) -> None:
        database, wall, oldest = self._commits.database, plan.moment.wall, plan.oldest_kept
        before = min(wall - policy.history_seconds, oldest["submitted_at"] if oldest else inf)
        first = oldest["id"] if oldest else max((row["id"] + 1 for row in plan.batches), default=0)

        def decide(state: State) -> None:
            database.all("save_setting", name="gc_at", value=b"%d" % wall)
            self._links.tell_all(
                link.Sweep(int(max(0, before) * 1e6), min((first, *state.batches)))
            )

        await self.commit(decide)
        await self.work(self._tidy_home)
        if policy.missing_links:
            await self.work(self._store.local.symlinks.forget_missing)
        while has_freed and await self.commit(lambda _: database.shrink_a_little()):
            pass
        if has_freed:
            await self.work(database.finish_shrinking)

    def _tidy_home(self) -> None:
        self._store.local.drop_unfinished(_UNFINISHED_KEPT_SECONDS)
        self._store.local.digests.forget(_DIGESTS_KEPT_SECONDS)
        with suppress(OSError):
            if os.path.getsize(log := self._home.server_log) > MAX_LOG_BYTES:
                shutil.copyfile(log, f"{log}.old")
                # Truncate instead of renaming: the file is this process's stderr, open for
                # appending.
                os.truncate(log, 0)
