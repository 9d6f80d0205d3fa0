"""Manage the pipes that carry jobs' output.

A slot is idle between one job's exit and the next job's start. To keep that gap short, pipes are
created before it and closed after it. The pipes of a job that is expected to be brief are read only
when the job ends.
"""

import os
import select
from contextlib import suppress
from math import inf

from surefoot.node.keeper.capture import Capture

BRIEF_SECONDS = 0.02
_OUTPUT_DELAY_SECONDS = 0.1


class Pipes:
    """Creates, polls and closes the stdout and stderr pipes of all running jobs."""

    def __init__(self, poll: select.epoll) -> None:
        self.watched: dict[int, Capture] = {}
        self.due_at = inf
        self._poll = poll
        self._flush_at = inf
        self._unwatched: dict[Capture, float] = {}
        """The captures of brief jobs, each with the time to start polling if the job runs on."""
        self._spare: list[tuple[int, int]] = []
        self._to_close: list[int] = []

    def take_two(self) -> tuple[tuple[int, int], tuple[int, int]]:
        self._make_spares()
        return self._spare.pop(), self._spare.pop()

    def _make_spares(self) -> None:
        while len(self._spare) < 2:
            self._spare.append(pipe := os.pipe())
            # Reads must not block, because another process may hold the pipe open after the job
            # ends.
            os.set_blocking(pipe[0], False)

    def add(self, capture: Capture, now: float, is_brief: bool) -> None:
        if is_brief:
            self._unwatched[capture] = now + BRIEF_SECONDS
        else:
            self._watch(capture)

    def _watch(self, capture: Capture) -> None:
        self.watched[capture.pipe] = capture
        self._poll.register(capture.pipe, select.EPOLLIN)

    def on_event(self, capture: Capture, events: int, now: float) -> None:
        if events & select.EPOLLIN and capture.read():
            capture.last_read = now
            self._flush_at = min(self._flush_at, now + _OUTPUT_DELAY_SECONDS)
        else:
            self._unwatch(capture)
            capture.flush()

    def _unwatch(self, capture: Capture) -> None:
        self._poll.unregister(capture.pipe)
        del self.watched[capture.pipe]
        self._to_close.append(capture.pipe)

    def is_open(self, capture: Capture) -> bool:
        return capture in self._unwatched or self.watched.get(capture.pipe) is capture

    def detach(self, capture: Capture) -> None:
        """Finish a capture but leave its pipe open, because a worker's next call will use it."""
        capture.drain()
        if not self._unwatched.pop(capture, None):
            self._poll.unregister(capture.pipe)
            del self.watched[capture.pipe]
        if capture.seen or capture.masker:
            capture.finish()

    def finish(self, capture: Capture) -> None:
        if self._unwatched.pop(capture, None):
            capture.drain()
            self._to_close.append(capture.pipe)
        elif self.watched.get(capture.pipe) is capture:
            capture.drain()
            self._unwatch(capture)
        if capture.seen or capture.masker:
            capture.finish()
        # Close pipes now if many jobs ended at once, because the next jobs need descriptors.
        if len(self._to_close) > 4:
            self._close()

    def _close(self) -> None:
        while self._to_close:
            os.close(self._to_close.pop())

    def do_deferred_work(self, now: float) -> None:
        """Do the work that was put off until jobs had started: close, create and flush pipes."""
        self._close()
        with suppress(OSError):  # The next job start will get the same error and report it.
            self._make_spares()
        if now >= self.due_at:
            for capture in [each for each, due in self._unwatched.items() if now >= due]:
                del self._unwatched[capture]
                self._watch(capture)
        if now >= self._flush_at:
            self._flush_at = inf
            for capture in self.watched.values():
                capture.flush()
        self.due_at = min(self._flush_at, next(iter(self._unwatched.values()), inf))
