"""Find the type of the file system that a path is on, and whether other machines may share it."""

import os
import re
from contextlib import suppress

_NETWORK_TYPES = (
    r"nfs4?|lustre|gpfs|beegfs|ceph|panfs|wekafs|cifs|smb3|afs|pvfs2|9p"
    r"|fuse\.(glusterfs|ceph|ceph-fuse|juicefs|quobyte|daos)"
)


def type_of(path: str) -> str:
    """Return a type such as ext4 or nfs4, or "local" if the mount table does not give one."""
    device = os.stat(path).st_dev
    with suppress(OSError), open("/proc/self/mountinfo", errors="replace") as table:
        for line in table:
            if line.split()[2] == f"{os.major(device)}:{os.minor(device)}":
                return line.partition(" - ")[2].split()[0]
    return "local"


def is_network_type(kind: str) -> bool:
    return re.fullmatch(_NETWORK_TYPES, kind) is not None
