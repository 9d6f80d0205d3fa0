"""Send the messages that commits have left in the ledger, and retry those that fail.

Webhooks and notifications share this. A message is sent outside any commit, and its outcome is
committed afterwards. If the server dies between the two, the next server sends the message again.
"""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Mapping
from contextlib import AbstractAsyncContextManager, suppress
from functools import partial
from typing import Generic, NamedTuple, Protocol, TypeVar

from surefoot.errors import SurefootError
from surefoot.server.batches.control import load_for_editing
from surefoot.server.commit_queue import CommitQueue
from surefoot.server.transaction import Transaction
from surefoot.spec.text import printable
from surefoot.spec.units import format_seconds

_PAUSES_SECONDS = (1, 5, 30, 120, 600, 1800, 3600, 7200, 14400)
_SHUTDOWN_WAIT_SECONDS = 2.0
_LEDGER_RETRY_SECONDS = 1.0


class _Pending(Protocol):
    @property
    def tries(self) -> int: ...


P = TypeVar("P", bound=_Pending)


class Failure(NamedTuple):
    """Why one try to send a message failed."""

    cause: str
    is_final: bool = False
    """True if another try would fail in the same way."""


class Outcome(NamedTuple):
    """How one try ended."""

    failure: Failure | None
    pause_seconds: int | None
    """The time until the next try, or None if there will be none."""

    def in_words(self, subject: str) -> str:
        if not self.failure:
            return subject
        pause = self.pause_seconds
        then = f"trying again in {format_seconds(pause)}" if pause else "giving up"
        return f"{subject}: {self.failure.cause}; {then}"


class Sender(ABC, Generic[P]):
    """Gives each pending message a task, which tries until it succeeds or has no tries left."""

    def __init__(self, commits: CommitQueue) -> None:
        self._commits = commits
        self._wake = asyncio.Event()
        self._unsent: set[Hashable] = set()
        self._in_flight: set[asyncio.Future[None]] = set()
        self._is_stopping = False

    @abstractmethod
    def _pending(self) -> Mapping[Hashable, P]:
        """Read the messages from the ledger. Those that were returned before may be left out."""

    @abstractmethod
    def _turn(self, message: P) -> AbstractAsyncContextManager[object]:
        """Return the lock that a try must hold, which limits the number of connections."""

    @abstractmethod
    def _count_try(self, message: P, tx: Transaction) -> None: ...

    @abstractmethod
    async def _send(self, message: P) -> Failure | None: ...

    @abstractmethod
    def _record(self, message: P, outcome: Outcome, tx: Transaction) -> None: ...

    @property
    def unsent(self) -> int:
        return len(self._unsent)

    @property
    def is_busy(self) -> bool:
        return bool(self._unsent) or self._wake.is_set()

    def on_reloaded(self) -> None:
        self._wake.set()

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            while True:
                self._wake.clear()
                try:
                    pending = self._pending()
                except SurefootError:
                    await asyncio.sleep(_LEDGER_RETRY_SECONDS)
                    continue
                for key, message in pending.items():
                    if key not in self._unsent:
                        self._unsent.add(key)
                        tasks.create_task(self._deliver(key, message))
                await self._wake.wait()

    async def stop(self) -> None:
        """Begin no new try, and wait briefly for the others, so that a restart repeats none."""
        self._is_stopping = True
        if self._in_flight:
            await asyncio.wait(self._in_flight, timeout=_SHUTDOWN_WAIT_SECONDS)

    async def _deliver(self, key: Hashable, message: P) -> None:
        for pause in (*_PAUSES_SECONDS[message.tries :], None):
            async with self._turn(message):
                if self._is_stopping:
                    return
                outcome = await self._try(message, pause)
            if outcome.pause_seconds is None:
                break
            await asyncio.sleep(outcome.pause_seconds)
        self._unsent.discard(key)

    async def _try(self, message: P, pause: int | None) -> Outcome:
        self._in_flight.add(recorded := asyncio.get_running_loop().create_future())
        # Commit first. A server that was replaced as the leader, or that could not record the
        # outcome, then sends nothing.
        await self._commit(partial(self._count_try, message))
        failure = await self._send(message)
        outcome = Outcome(failure, pause if failure and not failure.is_final else None)
        await self._commit(partial(self._record, message, outcome))
        self._in_flight.discard(recorded)
        recorded.set_result(None)
        return outcome

    async def _commit(self, change: Callable[[Transaction], None]) -> None:
        while True:
            with suppress(SurefootError):
                return await self._commits.request(change)


def add_to_history(tx: Transaction, batch: int, event: str, message: str) -> bool:
    """Record a try in its batch's history. Return False if `gc` has removed the batch."""
    row = tx.ledger.batches.get(batch)
    if row:
        tx.ledger.batches.keep_published_by_client(batch)
        tx.state.record(load_for_editing(tx, row), event, printable(message))
    return row is not None
