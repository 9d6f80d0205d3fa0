"""What routes and background tasks may see: the state and the ledger, as last committed.

A round never yields to the event loop, so the two always agree. They can change at any `await`.
"""

import asyncio
import logging
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from typing import TypeVar

from surefoot.core.model.state import State
from surefoot.ledger.connection import Ledger
from surefoot.ledger.reader import LedgerReader
from surefoot.storage.logs import LogStore

T = TypeVar("T")
_log = logging.getLogger(__name__)
_ERROR_SHOWN_SECONDS = 4.0


class CommitHealth:
    """Whether the server can currently save, for `status`, `why` and monitoring."""

    def __init__(self) -> None:
        self.failed_rounds = 0
        self.needs_reload = False
        """True if memory has changes that the ledger may lack, and no reload has succeeded yet."""
        self._error = ("", -_ERROR_SHOWN_SECONDS)

    @property
    def last_error(self) -> str | None:
        """The reason for a failure to save in the last few seconds, or None."""
        cause, when = self._error
        return cause if cause and time.monotonic() - when < _ERROR_SHOWN_SECONDS else None

    def note_error(self, cause: str) -> None:
        if cause != self.last_error:
            _log.error("cannot save: %s", cause)
        self._error = cause, time.monotonic()


class ReadView:
    """Read-only access to committed data. To change anything, go through the `CommitQueue`."""

    def __init__(self, ledger: Ledger, logs: LogStore, current_state: Callable[[], State]) -> None:
        self.ledger = ledger.reader
        self.logs = logs
        self.health = CommitHealth()
        self._open_snapshot = ledger.open_snapshot
        self._current_state = current_state
        self._changed = asyncio.Event()
        self._batch_ended = asyncio.Event()

    @property
    def state(self) -> State:
        """The core's state. Do not keep it across an `await`: a failed commit replaces it."""
        return self._current_state()

    async def next_change(self, seconds: float, quiet_seconds: float = 0.0) -> None:
        """Wait up to `seconds` for a commit that changes something.

        For the first `quiet_seconds`, only the end of a batch stops the wait.
        """
        changed, ended = self._changed, self._batch_ended
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                if quiet_seconds:
                    with suppress(TimeoutError):
                        async with asyncio.timeout(quiet_seconds):
                            await ended.wait()
                await changed.wait()

    def wake_watchers(self, even_if_quiet: bool = True) -> None:
        """End the waits in `next_change`."""
        self._changed.set()
        self._changed = asyncio.Event()
        if even_if_quiet:
            self._batch_ended.set()
            self._batch_ended = asyncio.Event()

    async def on_snapshot(self, read: Callable[[LedgerReader], T]) -> T:
        """Run a long read in a thread, on a snapshot of the ledger, so that commits go on."""
        return await self.on_snapshot_with_state(lambda _: read)

    async def on_snapshot_with_state(
        self, prepare: Callable[[State], Callable[[LedgerReader], T]]
    ) -> T:
        """Like `on_snapshot`, for a read that also needs values from memory.

        `prepare` is called first, while the state still matches the snapshot. It returns the
        function to run in the thread.
        """
        snapshot = await asyncio.to_thread(self._open_snapshot)
        with ExitStack() as opened:
            ledger = opened.enter_context(snapshot.frozen())
            read, handed_over = prepare(self.state), opened.pop_all()

        def run() -> T:
            with handed_over:
                return read(ledger)

        return await asyncio.to_thread(run)
