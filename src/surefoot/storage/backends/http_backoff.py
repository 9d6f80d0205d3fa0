"""Decide when to repeat a failed download, and keep this process from overloading a web server.

All threads share what is known about a host. A host that asks one request to slow down means all
of them, and a host that is down must not cost each of a thousand URLs its full number of tries.
"""

import errno
import random
import socket
import ssl
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC
from email.utils import parsedate_to_datetime

from surefoot.spec.units import format_seconds
from surefoot.storage.proxies import ProxyError

REQUESTS_PER_HOST = 4
TEMPORARY_STATUSES = (408, 429, 500, 502, 503, 504)
_MAX_TRIES = 7
_PATIENCE_SECONDS = 300.0
_FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 0.25, 30.0
_LONGEST_RETRY_AFTER_SECONDS = 3600.0
# A host that nobody has asked for this long may have recovered, so its failures are forgotten.
_FORGET_SECONDS = 60.0
_NETWORK_ERRORS = (errno.EHOSTUNREACH, errno.ENETUNREACH, errno.ENETDOWN)


class GaveUp(OSError):
    """The retries have run out. This is not a `ConnectionError`, which a node would retry again."""


def is_temporary(error: OSError) -> bool:
    if isinstance(error, ProxyError):
        return error.is_temporary
    if isinstance(error, socket.gaierror):
        return error.errno == socket.EAI_AGAIN
    is_broken = isinstance(error, ConnectionError | TimeoutError | ssl.SSLEOFError)
    return is_broken or error.errno in _NETWORK_ERRORS


def retry_after_seconds(header: str) -> float | None:
    """Read a Retry-After header, which holds either a number of seconds or a date."""
    if (header := header.strip()).isdecimal():
        return float(header)
    with suppress(ValueError, OverflowError):
        date = parsedate_to_datetime(header)
        return max(0.0, date.replace(tzinfo=date.tzinfo or UTC).timestamp() - time.time())
    return None


class _Host:
    def __init__(self) -> None:
        self.slots = threading.Semaphore(REQUESTS_PER_HOST)
        self.lock = threading.Lock()
        self.paused_until = 0.0
        self.pause_cause = ""
        self.failing_since: float | None = None
        self.forget_at = 0.0


_hosts: dict[tuple[str, int], _Host] = {}


class Backoff:
    """The tries of one request. Each try runs inside `turn`, and `on_failure` follows a bad one."""

    def __init__(self, host: str, port: int) -> None:
        self._host = _hosts.setdefault((host, port), _Host())
        self._tries = self._unexplained_failures = 0
        self._failing_since: float | None = None
        self._retry_at = 0.0

    @contextmanager
    def turn(self) -> Iterator[None]:
        """Wait until the host may be asked, and then occupy one of its slots."""
        host = self._host
        time.sleep(max(0.0, self._retry_at - time.monotonic()))
        with host.slots:
            began = time.monotonic()
            while (seconds := host.paused_until - time.monotonic()) > 0:
                if host.paused_until > (self._failing_since or began) + _PATIENCE_SECONDS:
                    wait = format_seconds(seconds)
                    raise GaveUp(f"{host.pause_cause}, and asks for a pause of {wait}")
                time.sleep(seconds)
            yield

    def on_answer(self) -> None:
        self._host.failing_since = None

    def on_failure(self, cause: str, status: int = 0, retry_after: float | None = None) -> None:
        """Set the time of the next try, or raise `GaveUp` to give up.

        A host that says it is busy gets any number of tries, within the time limit.
        """
        host, now = self._host, time.monotonic()
        pause = min(_FIRST_PAUSE_SECONDS * 2 ** min(self._tries, 20), _LONGEST_PAUSE_SECONDS)
        self._tries += 1
        self._retry_at = now + random.uniform(pause / 2, pause)
        self._failing_since = self._failing_since or now
        is_busy = status == 429 or (status == 503 and retry_after is not None)
        asked_until = now + min(retry_after or 0.0, _LONGEST_RETRY_AFTER_SECONDS)
        with host.lock:
            if host.failing_since is None or now > host.forget_at:
                host.failing_since = now
            since = min(self._failing_since, host.failing_since)
            if is_busy:
                until = self._retry_at if retry_after is None else asked_until
                host.paused_until, host.pause_cause = max(host.paused_until, until), cause
            host.forget_at = max(now, host.paused_until) + _FORGET_SECONDS
        self._retry_at = max(self._retry_at, asked_until)
        self._unexplained_failures += not is_busy
        if asked_until > now + _PATIENCE_SECONDS:
            wait = format_seconds(asked_until - now)
            raise GaveUp(f"{cause}, and asks for a pause of {wait}")
        if self._unexplained_failures >= _MAX_TRIES or self._retry_at > since + _PATIENCE_SECONDS:
            waited = format_seconds(now - since)
            raise GaveUp(f"{cause} (the host has been failing for {waited})")
