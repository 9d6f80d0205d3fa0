"""Run requests to the identity provider in a limited number of threads."""

import asyncio
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import TypeVar

from surefoot.errors import Unavailable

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
        result: Future[T] = Future()
        result.set_running_or_notify_cancel()

        def run_and_release() -> None:
            try:
                result.set_result(work())
            except Exception as error:
                result.set_exception(error)
            finally:
                self._free.release()

        # It is a daemon, so that a provider that hangs cannot keep the server from exiting.
        threading.Thread(target=run_and_release, daemon=True).start()
        try:
            return await asyncio.wait_for(asyncio.wrap_future(result), _MAX_SECONDS)
        except TimeoutError:
            raise Unavailable(
                f"the identity provider has not answered for {_MAX_SECONDS:.0f}s."
            ) from None
