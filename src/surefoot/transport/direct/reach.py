"""Keep track of whether this machine can reach the store's bucket, and decide when to give up."""

import logging
import time

from surefoot.protocol.direct_transfers import SignedRequest
from surefoot.spec.units import format_seconds
from surefoot.storage.signed_requests import RequestRefused, host_of
from surefoot.transport.servers import describe_network_error

_log = logging.getLogger("surefoot")
_FIRST_PAUSE_SECONDS = 0.1
_LONGEST_PAUSE_SECONDS = 5.0
# A bucket that has never answered is probably behind a firewall, so it gets only a second try.
_TRIES_AT_FIRST_CONTACT = 2
_OUTAGE_SECONDS = 60.0
_AVOID_SECONDS = 300.0


class BucketUnusable(Exception):
    """This machine has given up on the bucket. The message says why."""


class BucketReach:
    """What this machine has learnt about the bucket. Threads share one instance."""

    def __init__(self) -> None:
        self.has_answered = False
        self._avoided_until = 0.0

    @property
    def is_avoided(self) -> bool:
        return time.monotonic() < self._avoided_until

    def avoid(self, failure: BucketUnusable | None = None) -> None:
        """Use only the server for a while. Without a failure, the server has no URLs to offer."""
        if failure and not self.is_avoided:
            _log.warning(
                "surefoot: files go through the server for the next %s, because %s",
                format_seconds(_AVOID_SECONDS),
                failure,
            )
        self._avoided_until, self.has_answered = time.monotonic() + _AVOID_SECONDS, False


class Retries:
    """The failures of one transfer since it last made progress."""

    def __init__(self, reach: BucketReach) -> None:
        self._reach = reach
        self._failures = 0
        self._failing_since = 0.0

    def on_progress(self) -> None:
        self._failures, self._reach.has_answered = 0, True

    def on_failure(self, request: SignedRequest, error: OSError) -> float:
        """Return the seconds to wait before the next try, or raise `BucketUnusable`."""
        if not self._failures:
            self._failing_since = time.monotonic()
        self._failures += 1
        if self._reach.has_answered:
            is_out_of_tries = time.monotonic() - self._failing_since > _OUTAGE_SECONDS
        else:
            is_out_of_tries = self._failures >= _TRIES_AT_FIRST_CONTACT
        if is_out_of_tries or isinstance(error, RequestRefused):
            raise BucketUnusable(
                f"this machine cannot use the store's bucket at {host_of(request)}: "
                f"{describe_network_error(error)}."
            )
        return min(_LONGEST_PAUSE_SECONDS, _FIRST_PAUSE_SECONDS * 2.0**self._failures)
