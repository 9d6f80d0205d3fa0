"""Run jobs under their submitters' Unix accounts, in a keeper that is root."""

import errno
import os
import time
from collections.abc import Collection
from contextlib import suppress

from surefoot.node.keeper import linux
from surefoot.storage.local.account_processes import keyring_leaver
from surefoot.storage.local.unix_accounts import UnixAccount, account_for_jobs

_REMEMBERED_SECONDS = 5.0
"""How long a lookup is reused, so that many short jobs do not each ask a directory service."""


class JobAccounts:
    """Decides under which account each job runs."""

    def __init__(self, are_required: bool) -> None:
        self._are_required = are_required
        self._found: dict[str | None, tuple[UnixAccount, float]] = {}

    def find(self, name: str | None) -> UnixAccount | None:
        """Return an order's account, or None for the keeper's own.

        Raise `BadAccount` if the job may not run.
        """
        if not (name or self._are_required):
            return None
        now = time.monotonic()
        if name not in self._found or now > self._found[name][1]:
            self._found[name] = account_for_jobs(name), now + _REMEMBERED_SECONDS
        return self._found[name][0]

    def is_of_another(self, pid: int, account: UnixAccount) -> bool:
        """Return whether a process belongs to some other account that has run jobs here.

        A process can give itself any job's mark. It would then count against that job's memory, or
        fail that job as a leftover.
        """
        uid = linux.real_user_of(pid)
        return uid != account.uid and any(uid == each.uid for each, _ in self._found.values())


def login_variables(account: UnixAccount) -> dict[bytes, bytes]:
    name, shell = os.fsencode(account.name), os.fsencode(account.shell or "/bin/sh")
    return {b"HOME": os.fsencode(account.home), b"USER": name, b"LOGNAME": name, b"SHELL": shell}


def give_directory(path: bytes, account: UnixAccount) -> None:
    """Make a directory that only the account can enter. Only root may write to its parent."""
    with suppress(FileExistsError):
        os.mkdir(path, 0o700)
    os.chown(path, account.uid, account.gid, follow_symlinks=False)


def drop_keepers_files(kept: Collection[int]) -> None:
    """Close the descriptors that a forked child has inherited, and leave the keeper's directory.

    The child follows the job's paths before it starts the job's program. Through /proc/self, a
    symlink could lead it to any of those files.
    """
    os.chdir("/")
    for descriptor in map(int, os.listdir("/proc/self/fd")):
        if descriptor > 2 and descriptor not in kept:
            with suppress(OSError):  # The listing includes the descriptor that it was read with.
                os.close(descriptor)


def become(account: UnixAccount) -> None:
    """Give up root for good. Call this in a forked child, just before it starts a job."""
    leave_keyring = keyring_leaver()
    # A job opens its pipes again when it writes to /dev/stdout or /dev/stderr.
    for descriptor in (1, 2):
        os.fchown(descriptor, account.uid, account.gid)
    os.setgroups(account.groups)
    os.setresgid(account.gid, account.gid, account.gid)
    os.setresuid(account.uid, account.uid, account.uid)
    leave_keyring()
    try:
        os.setuid(0)
    except PermissionError:
        return
    raise PermissionError(errno.EPERM, "the keeper's capabilities survive a change of user")
