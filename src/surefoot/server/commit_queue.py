"""The queue of work that waits for the next transaction."""

import asyncio
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

from surefoot.server.transaction import Transaction

T = TypeVar("T")
_UNHURRIED_SECONDS = 0.04


class QueuedWork(NamedTuple):
    """A function to run in the next transaction."""

    decide: Callable[[Transaction], Any]
    reply: "asyncio.Future[Any] | None" = None
    """Where to put the function's result, if a caller is waiting for it."""
    may_use_reserve: bool = False


class CommitQueue:
    """Takes work for the commit loop. This is the only way to get a `Transaction`."""

    def __init__(self) -> None:
        self.wake = asyncio.Event()
        """Set when the commit loop should run a round."""
        self._queued: list[QueuedWork] = []

    async def request(self, decide: Callable[[Transaction], T], may_use_reserve: bool = False) -> T:
        """Run `decide` in the next round, and return its result after the commit.

        `decide` may refuse with `BadInput` or `Forbidden`, but only before it has changed anything.
        `may_use_reserve` lets the round use the reserve of disk space. It is for the requests that
        a user needs to recover from a full disk.
        """
        reply: asyncio.Future[T] = asyncio.get_running_loop().create_future()
        self._queued.append(QueuedWork(decide, reply, may_use_reserve))
        self.wake.set()
        return await reply

    def post(self, event: Callable[[Transaction], None]) -> None:
        """Apply `event` in the next round. If the round fails, listeners get `on_reloaded`.

        The ledger's rows may be behind the state, so call `Transaction.save` before reading them.
        """
        self._queued.append(QueuedWork(event))
        self.wake.set()

    def post_without_hurry(self, event: Callable[[Transaction], None]) -> None:
        """Like `post`, but let the round wait briefly so that more events can share it.

        A round looks at every node, so the heartbeats of a thousand nodes must not each cause a
        round.
        """
        if not self._queued:
            asyncio.get_running_loop().call_later(_UNHURRIED_SECONDS, self.wake.set)
        self._queued.append(QueuedWork(event))

    def take_all(self) -> list[QueuedWork]:
        queued, self._queued = self._queued, []
        return queued
