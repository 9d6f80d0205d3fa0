"""Decide when the server stops: on request, when idle, or when it has lost its home."""

import asyncio
import logging
import time
from collections.abc import Callable
from contextlib import suppress

from starlette.types import ASGIApp, Receive, Scope, Send

from surefoot.core.scheduling import timers
from surefoot.server.http.endpoint import refuse_request
from surefoot.server.read_view import ReadView

_log = logging.getLogger(__name__)
_CHECK_SECONDS = 0.25
# Extra time before an idle exit, so that the command that started this server can reach it.
_FIRST_REQUEST_SECONDS = 5.0
_SHORT_WORK_SECONDS = 3.0


class Shutdown:
    """Tracks whether the server is still needed, and signals when it must stop."""

    def __init__(self, view: ReadView, idle_exit_seconds: float | None) -> None:
        self.is_ending = False
        self.exits_when_idle = idle_exit_seconds is not None
        self._view = view
        self._idle_exit_seconds = idle_exit_seconds
        self._requests = self._requests_to_end = 0
        self._is_busy: Callable[[], bool] = lambda: True
        self._last_needed = time.monotonic()
        self._ended = asyncio.Event()

    def end(self) -> None:
        self.is_ending = True
        self._ended.set()
        self._view.wake_watchers()

    async def end_if_idle(self) -> bool:
        """Stop without the usual idle time, if nothing needs the server. Return whether it stops.

        This waits a little for short work, such as another request. Call it from a request.
        """
        deadline = time.monotonic() + _SHORT_WORK_SECONDS
        self._requests_to_end += 1
        try:
            while self.exits_when_idle and not timers.has_something_to_wait_for(self._view.state):
                if self._requests <= self._requests_to_end and not self._is_busy():
                    self.end()
                if self.is_ending or time.monotonic() > deadline:
                    break
                await asyncio.sleep(0.02)
        finally:
            self._requests_to_end -= 1
        return self.is_ending

    def guard(self, application: ASGIApp) -> ASGIApp:
        """Wrap `application` to count open requests, and to refuse new ones during shutdown.

        A refused client tries again, and reaches the next server.
        """

        async def guarded(scope: Scope, receive: Receive, send: Send) -> None:
            if self.is_ending:
                await refuse_request("the server is stopping.", scope, receive, send)
                return
            self._requests += 1
            try:
                # The server is stopping, and has already reported why.
                with suppress(asyncio.CancelledError):
                    await application(scope, receive, send)
            finally:
                self._requests -= 1
                # Asking for the server's status does not keep the server alive.
                if scope["path"] != "/v1/server":
                    self._last_needed = time.monotonic()

        return guarded

    async def wait_for_end(
        self, holds_home: Callable[[], bool], is_busy: Callable[[], bool]
    ) -> None:
        self._is_busy = is_busy
        self._last_needed = time.monotonic() + _FIRST_REQUEST_SECONDS
        while not self.is_ending:
            if self._requests or timers.has_something_to_wait_for(self._view.state) or is_busy():
                self._last_needed = time.monotonic()
            idle = time.monotonic() - self._last_needed
            if not holds_home():
                _log.error("the home was deleted or replaced, or its file `host` was removed")
                self.end()
            elif self._idle_exit_seconds and idle > self._idle_exit_seconds:
                self.end()
            with suppress(TimeoutError):
                await asyncio.wait_for(self._ended.wait(), _CHECK_SECONDS)
