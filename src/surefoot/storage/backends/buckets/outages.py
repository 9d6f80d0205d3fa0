"""Log one line when the store's bucket stops working, and one when it works again."""

import logging
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from surefoot.spec.units import format_seconds

_log = logging.getLogger(__name__)


class Outages:
    """Watches the requests to one bucket. Threads share one instance."""

    def __init__(self, bucket_name: str) -> None:
        self._bucket_name = bucket_name
        self._lock = threading.Lock()
        self._answered_at: float | None = None
        self._down_since: float | None = None

    @contextmanager
    def watching(self) -> Iterator[None]:
        began = time.monotonic()
        try:
            yield
        except ConnectionError as error:
            self._on_failure(error, began)
            raise
        except OSError:  # A refusal, such as "no such object", is an answer too.
            self._on_answer()
            raise
        self._on_answer()

    def _on_failure(self, error: ConnectionError, began: float) -> None:
        with self._lock:
            # A bucket that has never answered keeps the server from starting, with its own error.
            # One that has answered another request meanwhile is not down.
            if self._down_since is None and (self._answered_at or began) < began:
                self._down_since = began
                _log.error(
                    "the store's bucket %s is down, so work that needs it waits: %s",
                    self._bucket_name,
                    error.strerror,
                )

    def _on_answer(self) -> None:
        with self._lock:
            self._answered_at = time.monotonic()
            if self._down_since is not None:
                lasted = format_seconds(self._answered_at - self._down_since)
                _log.info(
                    "the store's bucket %s answers again, after %s", self._bucket_name, lasted
                )
                self._down_since = None
