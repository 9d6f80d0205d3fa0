"""Find the type of the file system that a path is on, and whether other machines may share it.

The keeper imports this module, so it must need only the standard library.
"""

import os
import re
from contextlib import suppress
from functools import cache

from surefoot.storage.local.account_rights import as_agent

_NETWORK_TYPES = (
    r"nfs4?|lustre|gpfs|beegfs|ceph|panfs|wekafs|cifs|smb3|afs|pvfs2|9p"
    r"|fuse\.(glusterfs|ceph|ceph-fuse|juicefs|quobyte|daos)"
)


def type_of(path: str) -> str:
    """Return a type such as ext4 or nfs4, or "local" if the mount table does not give one."""
    return _type_of_device(os.stat(path).st_dev)


def _type_of_device(device: int) -> str:
    with as_agent(), suppress(OSError), open("/proc/self/mountinfo", errors="replace") as table:
        for line in table:
            if line.split()[2] == f"{os.major(device)}:{os.minor(device)}":
                return line.partition(" - ")[2].split()[0]
    return "local"


def is_network_type(kind: str) -> bool:
    return re.fullmatch(_NETWORK_TYPES, kind) is not None


@cache
def reports_errors_late(device: int) -> bool:
    """Return whether a write to this `st_dev` can succeed and then be lost, as to a full quota.

    Such a file system reports the error only at a later close or sync. The lost bytes read as
    zeros, or are missing from the end of the file.
    """
    return _type_of_device(device) in ("nfs", "nfs4", "cifs", "smb3")
