"""Access the keeper's folder, which may be renamed, replaced or deleted while jobs run."""

import errno
import os

from surefoot.storage.local.file_systems import reports_errors_late

CHECK_SECONDS = 1.0


class OwnFolder:
    """The keeper's folder, held open by a file descriptor.

    With a descriptor, the keeper never writes into a copy that has taken over the folder's path.
    """

    def __init__(self, path: str) -> None:
        self.path = path
        self._descriptor = os.open(path, os.O_RDONLY | os.O_DIRECTORY)
        self._sync_flag = os.O_DSYNC if reports_errors_late(os.stat(path).st_dev) else 0

    def create(self, name: str) -> int:
        """Open a file so that a failed write raises at once, and return its descriptor."""
        return os.open(
            name, os.O_WRONLY | os.O_CREAT | self._sync_flag, 0o600, dir_fd=self._descriptor
        )

    def lstat(self, path: bytes) -> os.stat_result:
        return os.stat(path, dir_fd=self._descriptor, follow_symlinks=False)

    def open_untrusted(self, path: bytes) -> int:
        """Open a job's file for reading, without following a symlink or waiting on a FIFO."""
        flags = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK | os.O_NOCTTY
        return os.open(path, flags, dir_fd=self._descriptor)

    def unlink(self, path: bytes) -> None:
        os.unlink(path, dir_fd=self._descriptor)

    def is_deleted(self) -> bool:
        """Return whether the folder has definitely been deleted.

        True makes the keeper stop its jobs, so a file system error alone is not enough.
        """
        try:
            return os.fstat(self._descriptor).st_nlink == 0
        except OSError as error:
            # NFS reports a folder that another host deleted as stale. An outage can give the same
            # error, so check the path too.
            return error.errno in (errno.ESTALE, errno.ENOENT) and self._path_is_gone()

    def _path_is_gone(self) -> bool:
        try:
            os.stat(self.path)
        except OSError as error:
            return error.errno == errno.ENOENT
        return False
