"""Look up the Unix account under which a node does a user's work."""

import errno
import os
import pwd
from typing import NamedTuple

NO_ACCOUNT_NAMED = (
    "this node works only under the submitter's Unix account, and the server named none"
)


class BadAccount(PermissionError):
    """A user's work may not run on this node under the account that the server named."""


class UnixAccount(NamedTuple):
    """An account as this machine knows it. Another machine may give the name other ids."""

    name: str
    uid: int
    gid: int
    groups: tuple[int, ...]
    home: str
    shell: str = ""


def find_account(name: str) -> UnixAccount | None:
    """Return the account, or None if this machine has none. The lookup may wait for LDAP."""
    try:
        entry = pwd.getpwnam(name)
    except KeyError:
        return None
    groups = tuple(os.getgrouplist(name, entry.pw_gid))
    return UnixAccount(name, entry.pw_uid, entry.pw_gid, groups, entry.pw_dir, entry.pw_shell)


def account_for_jobs(name: str | None) -> UnixAccount:
    """Return the account, or raise `BadAccount` if a user's work may not run under it."""
    if not name:
        cause = NO_ACCOUNT_NAMED
    elif not (account := find_account(name)):
        cause = f'this node has no Unix account "{name}"'
    elif account.uid == 0:
        cause = f'the Unix account "{name}" has user id 0 on this node, and jobs never run as root'
    elif 0 in (account.gid, *account.groups):
        cause = f'the Unix account "{name}" is in group 0 on this node, which only root may use'
    else:
        return account
    raise BadAccount(errno.EPERM, cause)
