"""Retry the attempts that wait for the store or for a disk, and say what they are waiting for."""

import asyncio
from collections.abc import Callable

from surefoot.node.files.attempt_tracker import StagedAttempt

_RETRY_SECONDS = 0.5
_LEAST_DOUBT_SECONDS = 2.0


class Shortages:
    """The attempts whose last try failed for a cause that will pass.

    A try that works can take minutes, if it moves large files. So a cause is withdrawn once a try
    has lasted much longer than the one that failed, and not only when that try ends.
    """

    def __init__(self, on_change: Callable[[], None]) -> None:
        self._on_change = on_change
        self._causes: dict[StagedAttempt, str] = {}
        self._tried_at: dict[StagedAttempt, float] = {}
        self._withdrawals: dict[StagedAttempt, asyncio.TimerHandle] = {}

    def __bool__(self) -> bool:
        return bool(self._tried_at)

    @property
    def cause(self) -> str | None:
        return next(iter(self._causes.values()), None)

    def retry(
        self, staged: StagedAttempt, cause: str, again: Callable[[StagedAttempt], None]
    ) -> None:
        loop = asyncio.get_running_loop()
        now = loop.time()
        failed_after_seconds = now - self._tried_at.get(staged, now)
        self._causes[staged], self._tried_at[staged] = cause, now + _RETRY_SECONDS
        loop.call_later(_RETRY_SECONDS, again, staged)
        self._cancel_withdrawal(staged)
        doubt_seconds = _RETRY_SECONDS + _LEAST_DOUBT_SECONDS + 2 * failed_after_seconds
        self._withdrawals[staged] = loop.call_later(doubt_seconds, self._withdraw, staged)

    def forget(self, staged: StagedAttempt) -> None:
        self._cancel_withdrawal(staged)
        self._causes.pop(staged, None)
        self._tried_at.pop(staged, None)

    def _cancel_withdrawal(self, staged: StagedAttempt) -> None:
        if withdrawal := self._withdrawals.pop(staged, None):
            withdrawal.cancel()

    def _withdraw(self, staged: StagedAttempt) -> None:
        del self._causes[staged]
        self._on_change()
