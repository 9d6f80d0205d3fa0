"""Reuse the clients of the buckets that users' URLs have named recently.

Otherwise each of a directory's files would need a new connection, and perhaps a new login.
"""

import threading
import time
from collections.abc import Mapping
from copy import copy

from surefoot.spec import urls
from surefoot.storage.backends.buckets.bucket import Bucket
from surefoot.storage.backends.buckets.s3 import profile_versions

_MAX_KEPT = 16
_KEPT_SECONDS = 300
# This is too short for a user to log in and submit again, but it spares thousands of jobs from each
# repeating a login that fails.
_FAILURE_KEPT_SECONDS = 2
_kept: dict[tuple[object, ...], tuple[Bucket | OSError, float]] = {}
_lock = threading.Lock()


def open_bucket(url: str, variables: Mapping[str, str]) -> Bucket:
    """Return a client for a URL's bucket. It is shared only by callers with the same variables."""
    name = url.partition(":")[0], urls.split_bucket(url)[0]
    identity = (name, *profile_versions(variables), *sorted(variables.items()))
    with _lock:
        for old in [each for each, (_, until) in _kept.items() if until < time.monotonic()]:
            del _kept[old]
        found, _ = _kept.get(identity, (None, 0))
    if found is None:
        try:
            found, seconds = Bucket(url, variables), _KEPT_SECONDS
        except OSError as error:
            found, seconds = error, _FAILURE_KEPT_SECONDS
        with _lock:
            if len(_kept) >= _MAX_KEPT:
                del _kept[next(iter(_kept))]
            _kept[identity] = found, time.monotonic() + seconds
    if isinstance(found, OSError):
        raise copy(found)
    return found
