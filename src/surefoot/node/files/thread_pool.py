"""Run work on files, either in the event loop or in threads.

Unlike the threads of `concurrent.futures`, these threads do not keep the process from exiting. A
thread may be halfway through hashing a terabyte, and the next agent can redo that work.
"""

import asyncio
import threading
from collections.abc import Callable
from contextlib import suppress
from queue import SimpleQueue
from typing import Any, TypeVar

T = TypeVar("T")


class Inline:
    """Runs small tasks in the event loop, with the same `run` method as `ThreadPool`."""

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
    """Runs blocking tasks in up to `most` daemon threads, which start when they are needed."""

    def __init__(self, most: int) -> None:
        self.unfinished = 0
        self._most = most
        self._threads = 0
        self._queue: SimpleQueue[tuple[Callable[[], Any], Callable[[Any], None]] | None] = (
            SimpleQueue()
        )

    def run(self, work: Callable[[], T], then: Callable[[T | Exception], None]) -> None:
        """Run `work` in a thread, and pass its result or exception to `then` in the event loop."""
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
