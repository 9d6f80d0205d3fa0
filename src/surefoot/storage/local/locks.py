"""Lock files with `flock`, and explain a file system that has no locks."""

import errno
import fcntl
import os
from typing import IO, Any

from surefoot.errors import Unavailable

# Lustre answers ENOSYS if it is mounted with `noflock`, and NFS answers ENOLCK if its lock service
# cannot be reached.
_NO_LOCKS = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP, errno.EINVAL)
OTHER_HOME = "set SUREFOOT_HOME to a directory on another file system"


class NoLocks(Unavailable):
    """The file system does not support file locks."""


def lock(
    file: int | IO[Any],
    path: str,
    *,
    wait: bool = False,
    is_shared: bool = False,
    way_out: str = OTHER_HOME,
) -> bool:
    """Lock the open file at `path` until it is closed. Return False if it is locked already.

    `way_out` says what the user can do, without an admin, if the file system has no locks.
    """
    mode = fcntl.LOCK_SH if is_shared else fcntl.LOCK_EX
    try:
        fcntl.flock(file, mode if wait else mode | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    except OSError as error:
        if error.errno not in _NO_LOCKS:
            raise
        raise NoLocks(
            f"the file system of {os.path.dirname(path)} does not support file locks (flock: "
            f"{error.strerror}). Next: {way_out}, or ask an admin to mount this one with locks. "
            "Lustre needs the mount option flock or localflock, and NFS needs its lock service or "
            "local_lock=all"
        ) from None
    return True
