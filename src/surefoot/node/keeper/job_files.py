"""List and delete the files in a job's directory, without following symlinks or mounts."""

import os
import stat
import struct
from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext, suppress
from typing import NamedTuple

from surefoot.storage.local.account_rights import acting_as, is_acting, may_access
from surefoot.storage.local.unix_accounts import UnixAccount

_AT_FDCWD, _AT_SYMLINK_NOFOLLOW, _STATX_BTIME = -100, 0x100, 0x800
_STATX_BYTES, _STATX_BTIME_OFFSET = 256, 80


class JobFile(NamedTuple):
    """A file, directory or other entry in a job's directory."""

    path: bytes
    is_file: bool
    size: int
    disk_bytes: int
    changed_ns: int
    """The ctime, which a job cannot set. A write that fails for lack of space updates it too."""


def rights_of(account: UnixAccount | None) -> AbstractContextManager[None]:
    """Use a job's files as its account, which can swap any directory there for a symlink."""
    return acting_as(account) if account else nullcontext()


def entries_in(top: bytes, unlock: bool = False) -> Iterator[JobFile]:
    """List each directory before its contents. With `unlock`, make directories writable first."""
    try:
        status = os.lstat(top)
    except OSError:
        return
    folders = [top] if stat.S_ISDIR(status.st_mode) else []
    device, is_account = status.st_dev, is_acting()
    while folders:
        folder, names = folders.pop(), []
        with suppress(OSError):
            if unlock and not may_access(folder, os.R_OK | os.W_OK | os.X_OK):
                os.chmod(folder, 0o700)
            names = os.listdir(folder)
        for name in names:
            path = folder + b"/" + name
            try:
                status = os.lstat(path)
            except OSError:
                continue
            if stat.S_ISDIR(status.st_mode):
                if status.st_dev != device:
                    continue
                folders.append(path)
            is_file = stat.S_ISREG(status.st_mode)
            if is_account and is_file and status.st_uid == 0:
                continue  # This input is a link to a cached file, whose ctime other jobs change.
            yield JobFile(path, is_file, status.st_size, status.st_blocks * 512, status.st_ctime_ns)


def delete(entries: list[JobFile]) -> int:
    """Delete these entries and return the bytes freed. A directory that is not empty stays."""
    freed_bytes = 0
    for entry in reversed(entries):
        with suppress(OSError):
            try:
                os.unlink(entry.path)
            except IsADirectoryError:
                os.rmdir(entry.path)
            freed_bytes += entry.disk_bytes
    return freed_bytes


def delete_among_running_jobs(entries: list[JobFile]) -> int:
    """Like `delete`, but pass over an entry if a job has swapped a symlink into its real path."""
    freed_bytes = 0
    for entry in reversed(entries):
        folder, name = os.path.split(entry.path)
        with suppress(OSError):
            descriptor = os.open(folder, os.O_PATH | os.O_DIRECTORY)
            try:
                if os.readlink(opened := b"/proc/self/fd/%d" % descriptor) == folder:
                    freed_bytes += delete([entry._replace(path=opened + b"/" + name)])
            finally:
                os.close(descriptor)
    return freed_bytes


class CreationTimes:
    """Reads when files were created, which `os.stat` cannot tell on Linux."""

    def __init__(self) -> None:
        import ctypes

        self._statx = getattr(ctypes.CDLL(None), "statx", None)
        self._result = ctypes.create_string_buffer(_STATX_BYTES)

    def of(self, path: bytes) -> int | None:
        """Return the creation time in nanoseconds, or None if it is not recorded."""
        if self._statx is None:
            return None
        if self._statx(_AT_FDCWD, path, _AT_SYMLINK_NOFOLLOW, _STATX_BTIME, self._result):
            return None
        if not struct.unpack_from("I", self._result)[0] & _STATX_BTIME:
            return None
        seconds, nanoseconds = struct.unpack_from("qI", self._result, _STATX_BTIME_OFFSET)
        return int(seconds * 1_000_000_000 + nanoseconds)
