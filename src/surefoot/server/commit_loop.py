"""The commit loop: decide, commit, and only then act and reply.

A round never yields to the event loop. So all other code sees memory and the ledger in agreement,
and everything that arrives during one disk sync is committed together in the next round.
"""

import asyncio
import logging
import time
from collections.abc import Callable
from contextlib import suppress
from math import inf
from typing import Any, Protocol, TypeVar

from surefoot.core.jobs import timers
from surefoot.core.model.state import Effects, State
from surefoot.core.nodes import lifecycle, upgrades
from surefoot.core.pools import autoscaler
from surefoot.core.scheduling import placement
from surefoot.errors import BadInput, Forbidden, SurefootError, Unavailable
from surefoot.ledger.drivers.base import Corrupt, Database, Deposed, Disconnected
from surefoot.ledger.job_queries import Reader
from surefoot.ledger.load_state import load_state
from surefoot.ledger.save_state import save
from surefoot.node.keeper.free_space import Reserve
from surefoot.server.files import cache_lookup, results
from surefoot.storage.logs import LogStore

T = TypeVar("T")
_log = logging.getLogger(__name__)
_PAUSE_AFTER_FAILURE_SECONDS = 0.5
_TROUBLE_LASTS_SECONDS = 4.0
_UNHURRIED_SECONDS = 0.04
_REFILL_EVERY_SECONDS = 2.0


class CommitListener(Protocol):
    """A component that is told after each commit, and when the state is reloaded."""

    def on_committed(self, effects: Effects) -> None: ...

    def on_reloaded(self) -> None: ...


class Clock(Protocol):
    """The source of time for the commit loop. By default it is the `time` module."""

    def monotonic(self) -> float: ...

    def time(self) -> float: ...


def run_scheduler(reader: Reader, state: State, clock: Clock) -> None:
    """Make all the decisions that follow from a round's events."""
    lifecycle.judge_silence(state)
    results.refund(reader, state)
    cache_lookup.advance(reader, state, clock.monotonic)
    upgrades.retire_old_keepers(state)
    placement.place(state)
    autoscaler.advance(state)


class CommitLoop:
    """Applies requests and node reports to the core's state, in one transaction per round."""

    def __init__(
        self,
        database: Database,
        logs: LogStore,
        node_lost_after_seconds: float,
        clock: Clock = time,
        reserve: Reserve | None = None,
    ) -> None:
        self.database = database
        self.logs = logs
        self.listeners: list[CommitListener] = []
        self.before_commit: Callable[[State], None] = lambda _: None
        """A hook that runs at the end of each transaction, once the rows are up to date."""
        self.state = load_state(database, node_lost_after_seconds, clock.time())
        self.reader = Reader(database)
        self.arriving: dict[int, str] = {}
        """The project of each batch that is being written over several rounds, by batch id."""
        self.failures = 0
        self._clock = clock
        self._reserve = reserve
        self._may_use_reserve = False
        self._refill_at = -inf
        self._pending: list[tuple[Callable[[State], Any], asyncio.Future[Any] | None]] = []
        self._wake = asyncio.Event()
        self._changed = asyncio.Event()
        self._batch_ended = asyncio.Event()
        self._saved_something = False
        self.needs_reload = False
        """True if memory has changes that the ledger may lack, and no reload has succeeded yet."""
        self._longest_sleep = inf
        self._last_round = clock.monotonic()
        self._trouble = ("", -_TROUBLE_LASTS_SECONDS)

    @property
    def last_error(self) -> str | None:
        """The reason for a failure to save in the last few seconds, or None."""
        cause, when = self._trouble
        return cause if cause and time.monotonic() - when < _TROUBLE_LASTS_SECONDS else None

    def note_error(self, cause: str) -> None:
        if cause != self.last_error:
            _log.error("cannot save: %s", cause)
        self._trouble = cause, time.monotonic()

    def post(self, event: Callable[[State], None]) -> None:
        """Apply `event` in the next round. If the round fails, listeners get `on_reloaded`."""
        self._pending.append((event, None))
        self._wake.set()

    def post_without_hurry(self, event: Callable[[State], None]) -> None:
        """Like `post`, but let the round wait briefly so that more events can share it.

        A round looks at every node, so the heartbeats of a thousand nodes must not each cause a
        round.
        """
        if not self._pending:
            asyncio.get_running_loop().call_later(_UNHURRIED_SECONDS, self._wake.set)
        self._pending.append((event, None))

    def wake_in(self, seconds: float) -> None:
        """Run another round within `seconds`, for a listener that has postponed some work."""
        self._longest_sleep = min(self._longest_sleep, seconds)

    async def request(self, decide: Callable[[State], T], may_use_reserve: bool = False) -> T:
        """Run `decide` in the next round, and return its result after the commit.

        `decide` may read the ledger. `may_use_reserve` lets the round use the reserve of disk
        space. It is for the requests that a user needs to recover from a full disk.
        """
        self._may_use_reserve |= may_use_reserve
        future: asyncio.Future[T] = asyncio.get_running_loop().create_future()
        self._pending.append((decide, future))
        self._wake.set()
        return await future

    async def next_change(self, seconds: float, quiet_seconds: float = 0.0) -> None:
        """Wait up to `seconds` for a commit that changes something.

        For the first `quiet_seconds`, only the end of a batch stops the wait.
        """
        changed, ended = self._changed, self._batch_ended
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                with suppress(TimeoutError):
                    async with asyncio.timeout(quiet_seconds):
                        await ended.wait()
                await changed.wait()

    def wake_watchers(self, all_of_them: bool = True) -> None:
        self._changed.set()
        self._changed = asyncio.Event()
        if all_of_them:
            self._batch_ended.set()
            self._batch_ended = asyncio.Event()

    async def run(self) -> None:
        loop = asyncio.get_running_loop()
        while True:
            self._wake.clear()
            self._longest_sleep = inf
            if not self.round():
                await asyncio.sleep(_PAUSE_AFTER_FAILURE_SECONDS)
            timer = loop.call_later(
                min(timers.seconds_to_next(self.state), self._longest_sleep), self._wake.set
            )
            await self._wake.wait()
            timer.cancel()

    def round(self) -> bool:
        """Run one round, and return whether it was committed."""
        pending, self._pending = self._pending, []
        before, self._last_round = self._last_round, self._clock.monotonic()
        self._saved_something = False
        try:
            if self.needs_reload:
                self._reload()
            self._tend_reserve(has_news=bool(pending))
            with self.database.transaction():
                timers.advance(self.state, self._last_round - before, self._clock.time())
                outcomes = [self._apply(decide, bool(future)) for decide, future in pending]
                run_scheduler(self.reader, self.state, self._clock)
                self.save()
                self.before_commit(self.state)
                # Another node can take the released jobs in the next round.
                if self.state.changes.released:
                    self.save()
                    self.wake_in(0)
                self.logs.sync()
        except (Deposed, Corrupt):
            raise
        except Exception as error:
            outcomes = [self._recover(error)] * len(pending)
            committed = False
        else:
            self._act()
            committed = True
        for (_, future), outcome in zip(pending, outcomes, strict=True):
            if future and not future.done():
                if isinstance(outcome, SurefootError):
                    future.set_exception(outcome)
                else:
                    future.set_result(outcome)
        return committed

    def make_room(self) -> None:
        """Let the current round use the reserve of disk space."""
        if self._reserve:
            self._reserve.make_room()

    def _tend_reserve(self, has_news: bool) -> None:
        is_needed, self._may_use_reserve = self._may_use_reserve, False
        if self._reserve is None:
            return
        # A cancel is not complete until the job's end is saved, so that may use the reserve too.
        if has_news and self.last_error:
            held = (each for node in self.state.nodes.values() for each in node.attempts.values())
            is_needed = is_needed or any(attempt.stop for attempt in held)
        if is_needed:
            self._reserve.make_room()
        elif not self._reserve.is_complete and self._last_round >= self._refill_at:
            self._refill_at = self._last_round + _REFILL_EVERY_SECONDS
            self._reserve.refill()

    def _apply(self, decide: Callable[[State], object], is_request: bool) -> object:
        if not is_request:
            return decide(self.state)
        self.save()  # A request reads rows, so they must be up to date.
        try:
            return decide(self.state)
        except (BadInput, Forbidden) as refusal:
            return refusal

    def save(self) -> None:
        """Write the core's pending changes to the current round's transaction."""
        self._saved_something |= save(self.database, self.state.take_changes(), self.state.last_id)

    def _act(self) -> None:
        effects = self.state.take_effects()
        self.logs.on_committed()
        for batch in effects.ended_batches:
            self.logs.on_batch_ended(batch.id)
        for listener in self.listeners:
            listener.on_committed(effects)
        if self._saved_something:
            self.wake_watchers(all_of_them=bool(effects.ended_batches))

    def _recover(self, error: Exception) -> SurefootError:
        """Reload the state after a failed round, and return the error to give to its callers.

        Memory may have changes that the ledger lacks. If the database cannot be reached, later
        rounds retry the reload. If the reload fails for any other reason, the server exits.
        """
        if not isinstance(error, SurefootError | OSError):
            _log.exception("a round failed")
        cause = str(error) if isinstance(error, SurefootError) else f"{error!r}."
        self.note_error(cause)
        self.failures += 1
        self.logs.on_rolled_back(is_sure=not isinstance(error, Disconnected))
        self.needs_reload = True
        for listener in self.listeners:
            listener.on_reloaded()
        with suppress(Disconnected):
            self._reload()
        return (
            error
            if isinstance(error, Disconnected)
            else Unavailable(f"{cause} Nothing was changed.")
        )

    def rewrite(self, write: Callable[[], None]) -> None:
        """Change the ledger directly with `write`, then reload the core's state from it.

        Call this only between rounds.
        """
        with self.database.transaction():
            write()
            # Check before the commit that the state still loads.
            load_state(self.database, 0, self._clock.time())
        self.needs_reload = True
        for listener in self.listeners:
            listener.on_reloaded()
        self._reload()
        self._wake.set()

    def _reload(self) -> None:
        last_id, database = self.state.last_id, self.database
        database.reconnect()
        with database.transaction():
            self.state = load_state(
                database, self.state.node_lost_after_seconds, self._clock.time()
            )
        self.state.last_id = max(last_id, self.state.last_id)
        self.reader = Reader(database)
        self.needs_reload = False
