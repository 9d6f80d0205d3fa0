"""Detect a full disk, and find the attempt that filled it and the attempts that it harmed.

The keeper does this because the server's ledger may be on the same disk. The attempt that filled
the disk ends with `disk_full`, and its files are deleted. Any other attempt whose writes may have
failed ends with `disk_shortage`, because its outputs cannot be trusted. The rest are not affected.
"""

import errno
import os
import time
from collections.abc import Callable
from math import inf

from surefoot.node.keeper.free_space import WORKING_ROOM_BYTES, Reserve, free_space, lack_of_room
from surefoot.node.keeper.job_files import JobFile
from surefoot.node.keeper.linux import is_alive
from surefoot.node.keeper.open_files import bytes_written, open_for_writing, shown
from surefoot.node.keeper.process import JobProcess, mib
from surefoot.node.keeper.workspace import DiskUsage, Neighbours, Workspace

DISK_FULL, DISK_SHORTAGE = "disk_full", "disk_shortage"
Members = dict[JobProcess, list[int]]
_CHECK_SECONDS = 0.5
_REST_PER_SECOND_OF_WORK = 10
_FULL_BELOW_BYTES = 256 << 10
_MAY_FILL_UNSEEN_BYTES = 1 << 30
"""With less than this free, a disk can fill and be emptied again between two checks."""
_LEAST_BLAMED_BYTES, _LEAST_BLAMED_FILES = 2 * WORKING_ROOM_BYTES, 16
_RESERVE_BYTES = 3 << 20


class DiskWatch:
    """Checks the disk that jobs write to, and decides which attempts fail when it is full."""

    def __init__(self, node_folder: str, list_processes: Callable[[], Members]) -> None:
        """Watch a node's disk. `list_processes` must cover every running attempt."""
        self._node_folder = os.fsencode(node_folder)
        self._list_processes = list_processes
        self._reserve = Reserve(node_folder, _RESERVE_BYTES)
        self._check_at = self._refill_at = 0.0
        self._had_room_ns = 0
        self._full_since_ns: int | None = None
        self._awaited: tuple[bytes, float] | None = None
        """After a full disk: a directory on that disk, and the free bytes that new jobs need."""

    def keep_reserve(self, now: float) -> None:
        if not self._reserve.is_complete and now >= self._refill_at:
            self._refill_at = now + _CHECK_SECONDS
            self._reserve.refill()

    def shortage(self) -> str | None:
        """Return why jobs that need a directory from the node must wait, if they must."""
        if self._awaited:
            directory, wanted_bytes = self._awaited
            is_short = free_space(directory).bytes < wanted_bytes
            if is_short or lack_of_room(directory, _FULL_BELOW_BYTES):
                return f"has no space left for jobs in {shown(directory)}"
            self._awaited = self._full_since_ns = None
        return None

    def check_periodically(self, members: Members, now: float) -> None:
        self.keep_reserve(now)
        workspaces = [attempt.workspace for attempt in members if attempt.workspace]
        if not workspaces or now < self._check_at:
            return
        began = time.monotonic()
        free_bytes = free_space(workspaces[0].parent).bytes
        for workspace in workspaces:
            workspace.least_free_bytes = min(workspace.least_free_bytes, free_bytes)
        _note_appending(members, free_bytes)
        if error := self._check(workspaces[0].parent):
            self._assign_blame(members, workspaces[0].parent, error)
        # Rest longer after a slow check. Someone else may keep the disk full for days, and each
        # check may have to list a million files.
        rest = _REST_PER_SECOND_OF_WORK * (time.monotonic() - began)
        self._check_at = now + max(_CHECK_SECONDS, rest)

    def on_end(self, attempt: JobProcess) -> None:
        """Decide whether a full disk affected an ended attempt, and if so delete its files."""
        workspace, no_space_message = attempt.workspace, attempt.captures[1].no_space_message
        if workspace is None:
            if no_space_message and attempt.wait_status:
                self._blame_in_project(attempt, no_space_message)
            return
        # A job with no directory of its own may be very short. So it gets only the cheap check of
        # free space, unless there is a sign of trouble.
        needs_full_check = no_space_message or attempt.disk_verdict or not workspace.scratch
        error = None
        if needs_full_check or free_space(workspace.parent).is_low:
            error = self._check(workspace.parent)
        if error and not attempt.disk_verdict:
            self._assign_blame(self._list_processes(), workspace.parent, error)
        if no_space_message and not attempt.disk_verdict:
            self._blame_from_stderr(attempt, workspace, no_space_message)
        if attempt.disk_verdict:
            self._reclaim(attempt, workspace)
            if error and attempt.disk_verdict[0] == DISK_FULL:
                # Other jobs' writes could fail until the files were deleted just now, and a later
                # check would no longer find the disk full.
                self._assign_blame(self._list_processes(), workspace.parent, error)

    def make_room_for_failure(self, reason: str, is_spool_stuck: bool) -> None:
        """Release reserved space, so that a failure or a cancellation is recorded on a full disk.

        Other results wait until there is space.
        """
        if reason == DISK_SHORTAGE:
            return
        if is_spool_stuck or reason == DISK_FULL or free_space(self._node_folder).is_low:
            self._reserve.make_room()

    def _check(self, directory: bytes) -> OSError | None:
        checked_ns = time.time_ns()
        error = lack_of_room(directory, _FULL_BELOW_BYTES)
        if error is None:
            self._had_room_ns, self._full_since_ns = checked_ns, None
        elif self._full_since_ns is None:
            self._full_since_ns = time.time_ns()
            self._awaited = self._awaited or (directory, 0)
        return error

    def _assign_blame(self, members: Members, directory: bytes, error: OSError) -> None:
        listings: dict[bytes, list[JobFile]] = {}
        suspects: dict[JobProcess, tuple[Workspace, DiskUsage]] = {}
        for attempt in members:
            if (workspace := attempt.workspace) and not attempt.disk_verdict:
                workspace.has_seen_full_disk = True
                if workspace.path not in listings:
                    listings[workspace.path] = workspace.entries()
                usage = workspace.usage(listings[workspace.path], self._had_room_ns)
                suspects[attempt] = workspace, usage
        fact = f"the disk that holds {shown(directory)} was full ({error.strerror})"
        lacks_inodes = free_space(directory).files < 1
        is_explained = any(a.disk_verdict and a.disk_verdict[0] == DISK_FULL for a in members)
        if not is_explained and (culprit := _culprit(suspects, members, error, lacks_inodes)):
            workspace, usage = suspects.pop(culprit)
            workspace.open_files = set(open_for_writing(members[culprit]))
            culprit.disk_verdict = DISK_FULL, f"{fact}, and {_describe_growth(workspace, usage)}"
        assert self._full_since_ns
        for attempt, (workspace, usage) in suspects.items():
            if workspace.scratch:
                continue  # The job declares no outputs, so its exit status is trusted.
            entries = listings[workspace.path]
            times = self._had_room_ns, self._full_since_ns
            if entry := workspace.damaged_file(entries, *times, lacks_inodes):
                harm = f"while this job was writing {_name(workspace, entry)}"
            elif attempt.order.wrapper and attempt.wait_status is not None:
                harm = "when the job's runtime had to write the job's exit status"
            else:
                continue
            attempt.disk_verdict = DISK_SHORTAGE, f"{fact} {harm}"
            # The attempt's files are about to be deleted. Wait for more space than that frees, or
            # the retry would run out of space again.
            wanted_bytes = 2 * usage.disk_bytes + _LEAST_BLAMED_BYTES
            room = min(workspace.free_at_start.bytes / 2, wanted_bytes)
            self._awaited = directory, max(room, self._awaited[1] if self._awaited else 0)

    def _blame_from_stderr(
        self, attempt: JobProcess, workspace: Workspace, no_space_message: str
    ) -> None:
        """Decide whether an attempt that printed an out-of-space error met a full disk.

        Many programs delete their partial output when they fail, so the periodic check can miss the
        full disk.
        """
        if workspace.scratch and not attempt.wait_status:
            return
        said = f'the job printed "{no_space_message}"'
        if workspace.has_seen_full_disk:
            fact = f"the disk that holds {shown(workspace.parent)} was full"
            attempt.disk_verdict = DISK_SHORTAGE, f"{fact}, and {said}"
        elif no_space_message == os.strerror(errno.EDQUOT) and attempt.wait_status:
            attempt.disk_verdict = DISK_FULL, said
        elif workspace.least_free_bytes < _MAY_FILL_UNSEEN_BYTES:
            free = f"{shown(workspace.parent)} had only {mib(workspace.least_free_bytes)} free"
            attempt.disk_verdict = DISK_FULL, f"{said}, and {free}"

    def _blame_in_project(self, attempt: JobProcess, no_space_message: str) -> None:
        directory = attempt.spawner.plan.directory
        if no_space_message == os.strerror(errno.EDQUOT) or free_space(directory).is_low:
            evidence = (
                f'the job printed "{no_space_message}" while it ran in {shown(directory)}\n'
                "nothing was deleted, because Surefoot never deletes files from your own directory"
            )
            attempt.disk_verdict = DISK_FULL, evidence

    def _reclaim(self, attempt: JobProcess, workspace: Workspace) -> None:
        assert attempt.disk_verdict
        reason, evidence = attempt.disk_verdict
        if workspace.scratch:
            freed = mib(
                workspace.reclaim_from_scratch(_neighbours(attempt, self._list_processes()))
            )
            evidence += (
                f"\nthe job's files in {shown(workspace.scratch.path)} were deleted, which freed "
                f"{freed}. Files that may belong to another job were kept"
            )
        else:
            evidence += f"\nthe job's files were deleted, which freed {mib(workspace.reclaim())}"
        attempt.disk_verdict = reason, evidence


def _note_appending(members: Members, free_bytes: float) -> None:
    """Record the files that jobs are appending to in a shared scratch directory.

    This must happen while the disk is filling, because a job that has exited has no open files.
    """
    for attempt, pids in members.items():
        workspace = attempt.workspace
        if not (workspace and workspace.scratch and workspace.has_been_shared):
            continue
        if free_bytes + _LEAST_BLAMED_BYTES <= workspace.free_at_start.bytes:
            workspace.scratch.appended_to.update(open_for_writing(pids, only_to_append=True))


def _neighbours(attempt: JobProcess, members: Members) -> Neighbours | None:
    scratch = attempt.workspace and attempt.workspace.scratch
    others = [
        other
        for other in members
        if other is not attempt and other.workspace and other.workspace.scratch is scratch
    ]
    if not others:
        return None
    pids = [pid for other in others for pid in members[other]]
    # The count of bytes that a main process wrote is lost when the process exits.
    is_counted = all(
        other.wait_status is None and not other.order.wrapper and is_alive(other.pid)
        for other in others
    )
    return Neighbours(set(open_for_writing(pids)), bytes_written(pids) if is_counted else None)


def _own_share(attempt: JobProcess, usage: DiskUsage, members: Members) -> float:
    """Estimate this attempt's fraction of a directory's growth, from what each process wrote."""
    assert attempt.workspace
    if not attempt.workspace.has_been_shared or not usage.disk_bytes:
        return 1.0
    if attempt.wait_status is None and is_alive(attempt.pid):
        return min(1.0, (bytes_written(members[attempt]) or 0) / usage.disk_bytes)
    neighbours = _neighbours(attempt, members)
    written_by_others = (neighbours.written_bytes or 0) if neighbours else 0
    return max(0.0, 1 - written_by_others / usage.disk_bytes)


def _culprit(
    suspects: dict[JobProcess, tuple[Workspace, DiskUsage]],
    members: Members,
    error: OSError,
    lacks_inodes: bool,
) -> JobProcess | None:
    """Return the attempt that filled the disk, or None if no attempt is to blame.

    The largest writer is blamed, but only if this node's writers together used at least half of the
    space that was free when that attempt began.
    """
    taken_by: dict[JobProcess, float] = {}
    taken_in: dict[bytes, int] = {}
    for attempt, (workspace, usage) in suspects.items():
        if usage.is_writing:
            amount = usage.files if lacks_inodes else usage.disk_bytes
            taken_by[attempt] = amount * _own_share(attempt, usage, members)
            taken_in[workspace.path] = max(amount, taken_in.get(workspace.path, 0))
    if not taken_by:
        return None
    largest = max(taken_by, key=taken_by.__getitem__)
    free = suspects[largest][0].free_at_start
    room = free.files if lacks_inodes else free.bytes
    if error.errno == errno.EDQUOT or room == inf:
        room = 0  # There is no way to know how much of a quota was left.
    least = _LEAST_BLAMED_FILES if lacks_inodes else _LEAST_BLAMED_BYTES
    return largest if taken_by[largest] >= least and 2 * sum(taken_in.values()) >= room else None


def _describe_growth(workspace: Workspace, usage: DiskUsage) -> str:
    words = f"the job's directory had grown by {mib(usage.disk_bytes)}"
    if usage.largest and 2 * usage.largest.disk_bytes > usage.disk_bytes:
        return f"{words}, most of it in {_name(workspace, usage.largest)}"
    return f"{words} in {usage.files:,} files"


def _name(workspace: Workspace, entry: JobFile) -> str:
    return f'"{shown(entry.path.removeprefix(workspace.path + b"/"))}"'
