"""Open a server's store."""

import glob
import os
from collections.abc import Mapping
from tempfile import TemporaryFile
from typing import TYPE_CHECKING, NamedTuple

from surefoot.errors import Unavailable
from surefoot.home import Home
from surefoot.spec import urls
from surefoot.storage.backends.buckets import rights
from surefoot.storage.backends.buckets.bucket import release_freed_buffers
from surefoot.storage.backends.buckets.logs import BucketLogs
from surefoot.storage.directory_objects import Objects
from surefoot.storage.local.digests import Digests
from surefoot.storage.logs import LogStore
from surefoot.storage.object_store import BucketObjectStore, ObjectStore

if TYPE_CHECKING:
    from surefoot.storage.direct_access import DirectAccess


class Store(NamedTuple):
    """A server's objects and logs, in a directory or in a bucket."""

    name: str
    local: Objects
    """The whole object store or, if there is a bucket, the cache of the server's own node."""
    bucket: BucketObjectStore | None
    logs: LogStore
    direct: "DirectAccess | None" = None
    """If there is a bucket, the means to let others transfer objects without the server."""

    @property
    def object_store(self) -> ObjectStore:
        return self.bucket or self.local

    def sign(self, ledger: str) -> None:
        """Record in the store that this ledger uses it.

        Without this record, one ledger's `gc` would take another ledger's files for garbage.
        """
        if self.bucket:
            self.bucket.sign(ledger)
        else:
            os.makedirs(folder := os.path.join(self.name, "ledgers"), exist_ok=True)
            open(os.path.join(folder, ledger), "a").close()

    def other_ledgers(self, ledger: str) -> list[str]:
        here = f"{glob.escape(self.name)}/ledgers/*"
        names = self.bucket.ledgers() if self.bucket else glob.glob(here)
        return [name for name in names if not name.endswith(f"/{ledger}")]


def _unwritable(place: str, error: OSError) -> Unavailable:
    return Unavailable(f"cannot write to the store {place}: {error.strerror}.")


def check_bucket(place: str, store: Store | None) -> str:
    """Describe a store's bucket, or raise `Unavailable` if some kind of request fails."""
    in_use = store.bucket.bucket if store and store.bucket else None
    source = rights.check_all_rights(place, in_use).service.credentials_source
    return (
        f"{place} allows writing, reading, listing and deleting, with {source or 'no credentials'}"
    )


def open_store(home: Home, place: str | None, keys: Mapping[str, str]) -> Store:
    digests = Digests(home.digests)
    if not place or not urls.is_url(place):
        is_chosen, place = bool(place), os.path.realpath(place or home.store)
        try:
            os.makedirs(place, 0o700, exist_ok=True)
            if is_chosen:
                TemporaryFile(dir=place).close()
        except OSError as error:
            # A fault in the home's default store must not keep jobs without files from running.
            if is_chosen:
                raise _unwritable(place, error) from None
        return Store(place, Objects(place, digests), None, LogStore(place))
    bucket = rights.open_for_store(place, keys)
    release_freed_buffers()
    # The cache is separate from the home's default store, because it would evict that store's
    # objects.
    cache = os.path.join(home.path, "cache")
    objects, logs = BucketObjectStore(bucket, place), BucketLogs(cache, bucket, place)
    from surefoot.storage.direct_access import DirectAccess  # Most servers have no bucket.

    return Store(place, Objects(cache, digests), objects, logs, DirectAccess(objects))
