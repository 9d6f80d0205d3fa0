"""Where work on files is done: in the event loop, or in threads.

Unlike those of `concurrent.futures`, these threads do not keep the process from exiting: a terabyte
may be half hashed, and the next agent starts again.
"""

import asyncio
import threading
from collections.abc import Callable
from contextlib import suppress
from queue import SimpleQueue
from typing import Any, TypeVar

T = TypeVar("T")


class Inline:
    def __init__(self) -> None:
        self.unfinished = 0

    def run(self, work: Callable[[], T], then: Callable[[T | Exception], None]) -> None:
        self.unfinished += 1
        asyncio.get_running_loop().call_soon(self._do, work, then)

    def _do(self, work: Callable[[], T], then: Callable[[T | Exception], None]) -> None:
        outcome = _outcome_of(work)
        self.unfinished -= 1
        then(outcome)


def _outcome_of(work: Callable[[], T]) -> T | Exception:
    try:
        return work()
    except Exception as error:
        return error


class ThreadPool:
    def __init__(self, most: int) -> None:
        self.unfinished = 0
        self._most = most
        self._threads = 0
        self._queue: SimpleQueue[tuple[Callable[[], Any], Callable[[Any], None]] | None] = (
            SimpleQueue()
        )

    def run(self, work: Callable[[], T], then: Callable[[T | Exception], None]) -> None:
        """`then` is called in the event loop."""
        self.unfinished += 1
        if self._threads < min(self.unfinished, self._most):
            self._threads += 1
            loop = asyncio.get_running_loop()
            threading.Thread(target=self._serve, args=(loop,), daemon=True).start()
        self._queue.put((work, then))

    def close(self) -> None:
        for _ in range(self._threads):
            self._queue.put(None)

    def _serve(self, loop: asyncio.AbstractEventLoop) -> None:
        while task := self._queue.get():
            outcome = _outcome_of(task[0])
            with suppress(RuntimeError):  # The loop has closed.
                loop.call_soon_threadsafe(self._finish, task[1], outcome)

    def _finish(self, then: Callable[[Any], None], outcome: object) -> None:
        self.unfinished -= 1
        then(outcome)
