"""Threads for work on files.

Unlike those of `concurrent.futures`, they do not keep the process from exiting: a terabyte may be
half hashed, and the next agent starts again.
"""

import asyncio
import threading
from collections.abc import Callable
from contextlib import suppress
from queue import SimpleQueue
from typing import Any, TypeVar

T = TypeVar("T")


class Workers:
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
            try:
                outcome = task[0]()
            except Exception as error:
                outcome = error
            with suppress(RuntimeError):  # The loop has closed.
                loop.call_soon_threadsafe(self._finish, task[1], outcome)

    def _finish(self, then: Callable[[Any], None], outcome: object) -> None:
        self.unfinished -= 1
        then(outcome)
