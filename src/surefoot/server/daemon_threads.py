"""Run blocking work that may hang, such as a call to another service, from the event loop."""

import asyncio
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import TypeVar

T = TypeVar("T")


def in_daemon_thread(work: Callable[[], T]) -> asyncio.Future[T]:
    """Start `work` in a thread of its own. It runs to its end even if the future is cancelled.

    Unlike with `asyncio.to_thread`, work that hangs occupies no shared thread, and does not keep
    the server from exiting.
    """
    result: Future[T] = Future()
    result.set_running_or_notify_cancel()

    def run() -> None:
        try:
            result.set_result(work())
        except Exception as error:
            result.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return asyncio.wrap_future(result)
