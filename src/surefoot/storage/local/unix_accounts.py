"""Look up the Unix account under which a node does a user's work."""

import os
import pwd
from typing import NamedTuple


class UnixAccount(NamedTuple):
    """An account as this machine knows it. Another machine may give the name other ids."""

    name: str
    uid: int
    gid: int
    groups: tuple[int, ...]
    home: str


def find_account(name: str) -> UnixAccount | None:
    """Return the account, or None if this machine has none. The lookup may wait for LDAP."""
    try:
        entry = pwd.getpwnam(name)
    except KeyError:
        return None
    groups = tuple(os.getgrouplist(name, entry.pw_gid))
    return UnixAccount(name, entry.pw_uid, entry.pw_gid, groups, entry.pw_dir)
