"""Publish outputs from the server's own process, for a form's batch that no node can publish.

On the command line, the submitter's client does this work. A form has no client, but its directory
is on the server's computer.
"""

import asyncio
import os
from functools import partial

from surefoot.node.files.object_cache import CachedSource, ObjectCache, RemoteStore
from surefoot.node.files.server_requests import cause_of, digests_of, files_of, is_temporary
from surefoot.protocol import link
from surefoot.spec.files import File
from surefoot.spec.paths import RESERVED_FOLDER, is_within
from surefoot.spec.text import from_bytes, to_bytes
from surefoot.storage.local import files as local_files
from surefoot.storage.local.provenance import RECORDS_FILE
from surefoot.storage.local.publish import publish

_RETRY_SECONDS = 1.0
_OWN_PATHS = (RECORDS_FILE, f"{RESERVED_FOLDER}/replaced", f"{RESERVED_FOLDER}/published")


def _leaves_destination(order: link.PublishOrder) -> bool:
    """Return whether a symlink would lead a write out of the order's destination.

    Any job that could write there may have made the symlink, and the server has more rights than a
    job. No job can make one after this check, because no node that shares the destination is left.
    """
    # Publishing replaces whatever has an output's name, and does not follow it.
    places = {
        (each.root, path)
        for each in order.publications
        for path in (*_OWN_PATHS, *(os.path.dirname(o.rstrip("/")) for o in each.outputs))
    }
    return not all(
        is_within(from_bytes(os.path.realpath(to_bytes(root + path))) + "/", root)
        for root, path in places
    )


class ServerPublisher:
    """Carries out orders to publish to the server's disk, one order at a time."""

    def __init__(self, object_cache: ObjectCache, bucket: RemoteStore | None) -> None:
        self._object_cache = object_cache
        self._bucket = bucket
        self._turn = asyncio.Lock()

    async def publish(self, order: link.PublishOrder) -> link.Published | None:
        """Return None, and write nothing, if only a node may publish these outputs."""
        while True:
            try:
                async with self._turn:
                    if await asyncio.to_thread(_leaves_destination, order):
                        return None
                    return link.Published(await self._try(order), order.batch)
            except Exception as error:
                if not is_temporary(error):
                    failed = partial(link.PublicationResult, error=cause_of(error))
                    return link.Published([failed(p.id) for p in order.publications], order.batch)
            await asyncio.sleep(_RETRY_SECONDS)

    async def _try(self, order: link.PublishOrder) -> list[link.PublicationResult]:
        cache = self._object_cache
        cache.pin(files_of(order))
        try:
            outcomes, fetched = await asyncio.to_thread(self._write, order)
        finally:
            cache.unpin(files_of(order))
        cache.note(fetched)
        for path in cache.evict():
            await asyncio.to_thread(local_files.remove, path)
        return outcomes

    def _write(self, order: link.PublishOrder) -> tuple[list[link.PublicationResult], list[File]]:
        """Return the outcomes, and the files that had to be downloaded from the store's bucket."""
        objects = self._object_cache.objects
        if self._bucket is None:
            return publish(order.publications, objects, objects.digests, False), []
        source = CachedSource(self._object_cache, self._bucket, digests_of(order))
        return publish(order.publications, source, objects.digests, True), source.fetched
