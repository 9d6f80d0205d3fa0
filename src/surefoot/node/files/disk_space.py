"""Refuse an attempt whose inputs would not fit on this node, before they fill the disk."""

import asyncio
import os
from collections.abc import Callable, Iterable
from contextlib import suppress

from surefoot.node.files.attempt_tracker import AttemptTracker, StagedAttempt
from surefoot.node.files.object_cache import ObjectCache
from surefoot.node.keeper.free_space import WORKING_ROOM_BYTES, free_space
from surefoot.protocol import link
from surefoot.protocol.states import Placement
from surefoot.spec.files import File

_BLOCK_BYTES = 4096
_MEASURE_EVERY_SECONDS = 1.0
_MOST_REPORTED_BYTES = 1 << 53


class DiskSpace:
    """Checks that inputs fit on the disk, and reports the free space after a refusal."""

    def __init__(
        self, tracker: AttemptTracker, object_cache: ObjectCache, has_origin: bool
    ) -> None:
        """Set up the checks for one node.

        `has_origin` is False if the node uses the store directly, and so downloads only URLs.
        """
        self._tracker = tracker
        self._object_cache = object_cache
        self._has_origin = has_origin
        self._admitted: dict[StagedAttempt, int] = {}
        """The attempts that may still be downloading, with the size of all their downloads."""
        self._reported_bytes: int | None = None

    def refusal_for(self, staged: StagedAttempt) -> link.NoRoom | None:
        downloads = self._downloads(staged)
        if not downloads:
            return None
        self._forget_staged()
        most_bytes = sum(map(_bytes_on_disk, downloads))
        # Most attempts fit even if nothing is cached, which saves looking for each file.
        if most_bytes + sum(self._admitted.values()) + WORKING_ROOM_BYTES > self._free_bytes():
            promised = self._promised()
            others = (file for file in downloads if file.digest not in promised)
            missing_bytes = sum(self._missing(others).values())
            needed_bytes = missing_bytes + WORKING_ROOM_BYTES
            spare_bytes = max(0, self._free_bytes() - sum(promised.values()))
            if missing_bytes and needed_bytes > spare_bytes:
                self._reported_bytes = spare_bytes
                return link.NoRoom(staged.manifest.attempt, needed_bytes, spare_bytes)
        self._admitted[staged] = most_bytes
        return None

    def refusal_after_full_disk(self, staged: StagedAttempt) -> link.NoRoom | None:
        """Return a refusal if staging filled the disk because copies of the inputs did not fit.

        This cannot be checked in advance, because a copy that is made as a reflink takes no space.
        """
        manifest = staged.manifest
        is_copied = (None, Placement.COPY)
        copies = [
            file
            for file in (*manifest.inputs, *staged.preparation.restored)
            if not file.path.startswith("/") and manifest.placements.get(file.path) in is_copied
        ]
        copied_bytes, free_bytes = sum(map(_bytes_on_disk, copies)), self._free_bytes()
        if not copied_bytes or copied_bytes + WORKING_ROOM_BYTES <= free_bytes:
            return None
        # Count the downloads too. The cache may evict them, and the space that this frees must not
        # make the server send the job here again.
        downloaded_bytes = sum(map(_bytes_on_disk, self._downloads(staged)))
        needed_bytes = downloaded_bytes + copied_bytes + WORKING_ROOM_BYTES
        self._reported_bytes = free_bytes
        return link.NoRoom(manifest.attempt, needed_bytes, free_bytes)

    async def keep_reporting(self, send: Callable[[link.FromAgent], None]) -> None:
        """Report changes in free space for as long as the link is open.

        Reports begin only after a refusal, because that is when the server waits for more space.
        """
        self._reported_bytes = None
        while True:
            await asyncio.sleep(_MEASURE_EVERY_SECONDS)
            if self._reported_bytes is None:
                continue
            self._forget_staged()
            spare_bytes = max(0, self._free_bytes() - sum(self._promised().values()))
            if abs(spare_bytes - self._reported_bytes) >= WORKING_ROOM_BYTES // 4:
                self._reported_bytes = spare_bytes
                send(link.FreeSpace(spare_bytes))

    def _free_bytes(self) -> int:
        directory = os.fsencode(self._object_cache.objects.work_directory)
        return int(min(free_space(directory).bytes, _MOST_REPORTED_BYTES))

    def _forget_staged(self) -> None:
        self._admitted = {
            staged: size
            for staged, size in self._admitted.items()
            if staged.order and self._tracker.is_wanted(staged)
        }

    def _downloads(self, staged: StagedAttempt) -> list[File]:
        files = (*staged.manifest.inputs, *staged.preparation.restored)
        return [f for f in files if f.digest and not f.in_place and (f.url or self._has_origin)]

    def _promised(self) -> dict[str, int]:
        return self._missing(file for staged in self._admitted for file in self._downloads(staged))

    def _missing(self, files: Iterable[File]) -> dict[str, int]:
        """Return the number of bytes that are still to be downloaded, by digest."""
        objects, missing = self._object_cache.objects, {}
        for digest, file in {file.digest: file for file in files}.items():
            if not os.path.exists(objects.path_of(self._object_cache.real(file))):
                missing[digest] = _bytes_on_disk(file)
                with suppress(OSError):
                    arrived_bytes = os.path.getsize(objects.unfinished(digest))
                    missing[digest] = max(0, missing[digest] - arrived_bytes)
        return missing


def _bytes_on_disk(file: File) -> int:
    return file.size + -file.size % _BLOCK_BYTES
