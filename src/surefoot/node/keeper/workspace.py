"""Measure and delete what an attempt wrote in the directory that the node gave it.

The directory is either the attempt's own, or a scratch directory that its batch shares. A user's
project directory is never a workspace, so nothing here can delete from it.
"""

import os
from collections.abc import Iterable
from typing import NamedTuple

from surefoot.node.keeper.free_space import free_space
from surefoot.node.keeper.job_files import (
    CreationTimes,
    JobFile,
    delete,
    delete_among_running_jobs,
    entries_in,
    rights_of,
)
from surefoot.node.keeper.scratch import Scratch
from surefoot.storage.local.unix_accounts import UnixAccount

_BLOCK_BYTES = 4096
_SECOND_NS = 1_000_000_000
_CLOCK_TICK_NS = 20_000_000


def may_be_after(stamp_ns: int, moment_ns: int) -> bool:
    """Return whether a file's timestamp may stand for a time at or after `moment_ns`.

    Timestamps lag the clock by up to a tick, and some file systems store only whole seconds.
    """
    return stamp_ns + (_CLOCK_TICK_NS if stamp_ns % _SECOND_NS else _SECOND_NS) >= moment_ns


class DiskUsage(NamedTuple):
    """The space and the number of files that changed in a workspace since its attempt began."""

    disk_bytes: int
    files: int
    largest: JobFile | None
    is_writing: bool
    """Whether a file changed after the disk was last seen to have free space."""


class Neighbours(NamedTuple):
    """The other attempts that are still running in a scratch directory."""

    open_files: set[bytes]
    written_bytes: int | None
    """The total that these attempts have written, or None if it is unknown."""

    def may_own(self, entry: JobFile, was_open_in_culprit: bool) -> bool:
        if not entry.is_file or entry.path in self.open_files:
            return True
        if was_open_in_culprit:
            return False
        return self.written_bytes is None or entry.size <= self.written_bytes


class Workspace:
    """The directory that the node gave an attempt, and the free space when the attempt began."""

    def __init__(
        self, path: bytes, scratch: Scratch | None, began_ns: int, account: UnixAccount | None
    ) -> None:
        self._account = account
        self.path = path
        self.directories = [path]
        self.scratch = scratch
        self.parent = os.path.dirname(path)
        self.free_at_start = free_space(self.parent)
        self.least_free_bytes = self.free_at_start.bytes
        self.has_seen_full_disk = False
        self.open_files: set[bytes] = set()
        """The files that the attempt had open for writing when it was blamed for a full disk."""
        self._began_ns = began_ns
        self._starts_if_alone = scratch.starts if scratch and scratch.running == 1 else 0

    @property
    def has_been_shared(self) -> bool:
        return self.scratch is not None and self.scratch.starts != self._starts_if_alone

    def entries(self, unlock: bool = False) -> list[JobFile]:
        with rights_of(self._account):
            return [entry for each in self.directories for entry in entries_in(each, unlock)]

    def usage(self, entries: Iterable[JobFile], had_room_ns: int) -> DiskUsage:
        """Add up what has changed since the attempt began, which leaves out its inputs."""
        changed = [entry for entry in entries if entry.changed_ns > self._began_ns]
        return DiskUsage(
            sum(entry.disk_bytes for entry in changed),
            len(changed),
            max(changed, key=lambda entry: entry.disk_bytes, default=None),
            any(may_be_after(entry.changed_ns, had_room_ns) for entry in changed),
        )

    def damaged_file(
        self, entries: Iterable[JobFile], had_room_ns: int, was_full_ns: int, lacks_inodes: bool
    ) -> JobFile | None:
        """Find a file whose last write may have failed because the disk was full.

        The disk filled between `had_room_ns` and `was_full_ns`. A write that runs out of space
        leaves the file's size at a block boundary. If inodes ran out, any recent change counts,
        because the job may then have failed to create its next file.
        """
        since_ns = max(had_room_ns, self._began_ns)
        for entry in entries:
            if not may_be_after(entry.changed_ns, since_ns):
                continue
            if lacks_inodes and entry.changed_ns > self._began_ns:
                return entry
            was_written_while_full = entry.changed_ns > was_full_ns and entry.size > _BLOCK_BYTES
            if entry.is_file and (entry.size % _BLOCK_BYTES == 0 or was_written_while_full):
                return entry
        return None

    def reclaim(self) -> int:
        """Delete everything in the attempt's own directory. Return the bytes freed."""
        assert self.scratch is None
        return self._delete(self.entries(unlock=True))

    def reclaim_from_scratch(self, neighbours: Neighbours | None) -> int:
        """Delete this attempt's files from a shared scratch directory, and return the bytes freed.

        Files of other attempts that the full disk ended are deleted too. A file is kept if it may
        belong to any other job, because it may be the only copy of that job's result.
        """
        scratch = self.scratch
        assert scratch
        spoiled_since_ns = min(scratch.spoiled_since_ns or self._began_ns, self._began_ns)
        scratch.spoiled_since_ns = spoiled_since_ns
        entries, creation_times = self.entries(), CreationTimes()
        total_bytes = self.usage(entries, 0).disk_bytes
        to_delete = []
        for entry in entries:
            created_ns = creation_times.of(entry.path)
            if created_ns is None or not may_be_after(created_ns, spoiled_since_ns):
                continue
            is_newer_than_results = created_ns > scratch.kept_until_ns
            if entry.path in scratch.appended_to and (neighbours or not is_newer_than_results):
                continue
            if neighbours and neighbours.may_own(entry, entry.path in self.open_files):
                continue
            # A file that is older than the last kept result can still be this attempt's, if another
            # job happened to end while this attempt was running.
            filled_the_disk = (
                may_be_after(created_ns, self._began_ns)
                and entry.changed_ns > max(scratch.kept_until_ns, self._began_ns)
                and 2 * entry.disk_bytes > total_bytes
            )
            if is_newer_than_results or filled_the_disk:
                to_delete.append(entry)
        if not self._account:  # Even with no neighbours, an idle worker may be running there.
            return delete_among_running_jobs(to_delete)
        return self._delete(to_delete)

    def _delete(self, entries: list[JobFile]) -> int:
        with rights_of(self._account):
            return delete(entries)
