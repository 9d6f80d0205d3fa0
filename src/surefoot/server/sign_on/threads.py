"""Run requests to the identity provider in a limited number of threads."""

import asyncio
import threading
from collections.abc import Callable
from typing import TypeVar

from surefoot.errors import Unavailable
from surefoot.server.daemon_threads import in_daemon_thread

T = TypeVar("T")
_MAX_SECONDS = 25.0


class ProviderThreads:
    """Runs blocking work without a queue, so that strangers cannot pile up work in memory."""

    def __init__(self, count: int) -> None:
        self._free = threading.Semaphore(count)

    async def run(self, work: Callable[[], T]) -> T:
        if not self._free.acquire(blocking=False):
            raise Unavailable(
                "too many sign-ins are waiting for the identity provider. Try again in a minute."
            )

        def run_and_release() -> T:
            try:
                return work()
            finally:
                self._free.release()

        try:
            return await asyncio.wait_for(in_daemon_thread(run_and_release), _MAX_SECONDS)
        except TimeoutError:
            raise Unavailable(
                f"the identity provider has not answered for {_MAX_SECONDS:.0f}s."
            ) from None
