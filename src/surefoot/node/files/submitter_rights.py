"""Choose whose rights a node's file work has, and remove the accounts' directories.

An attempt's directories belong to its account, but the directory above them is the agent's alone.
So a job can change anything inside them, and never what their own paths lead to.
"""

import os
import stat
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress

from surefoot.node.files.attempt_tracker import Manifest
from surefoot.node.sandbox.policy import SandboxPolicy
from surefoot.storage.local import files as local_files
from surefoot.storage.local.account_rights import acting_as
from surefoot.storage.local.symlink_limits import symlinks_only_to
from surefoot.storage.local.unix_accounts import UnixAccount, account_for_jobs


class SubmitterRights:
    """Gives a thread the rights of the user whose files it is about to touch.

    With `--run-as-submitter`, work that has no account is refused. On any other agent it has the
    agent's rights, as the jobs do.
    """

    def __init__(self, is_required: bool, sandbox: SandboxPolicy | None = None) -> None:
        self.is_required = is_required
        self._sandbox = sandbox

    def of(self, name: str | None) -> AbstractContextManager[None]:
        """Act as the named account. This may wait for LDAP, so call it from a worker thread."""
        if not self.is_required:
            return nullcontext()
        return acting_as(account_for_jobs(name))

    def for_attempt(self, manifest: Manifest) -> "SubmitterRights":
        """Return the rights for an attempt, which keeps its account if the agent loses the flag."""
        return SubmitterRights(is_required=True) if manifest.unix_account else self

    @contextmanager
    def of_attempt(self, manifest: Manifest) -> Iterator[None]:
        """Act as an attempt's account, and follow no symlink out of the attempt's sandbox."""
        may_read = self._sandbox.may_read if self._sandbox else lambda _: False
        with (
            self.for_attempt(manifest).of(manifest.unix_account),
            symlinks_only_to(may_read) if manifest.is_sandboxed else nullcontext(),
        ):
            yield

    def of_owner(self, directory: bytes) -> AbstractContextManager[None]:
        """Act as the owner of an attempt's directory, if attempts have accounts."""
        return as_owner_of(directory) if self.is_required else nullcontext()

    def remove(self, path: bytes) -> None:
        """Remove something from the work directory, each part with the rights of its owner."""
        if self.is_required:
            _remove_as_owners(path)
        else:
            local_files.remove(path)


def as_owner_of(directory: bytes) -> AbstractContextManager[None]:
    """Act as a directory's owner, with no lookup and no other groups."""
    return acting_as(_owner(os.lstat(directory)))


def _owner(status: os.stat_result) -> UnixAccount:
    return UnixAccount(str(status.st_uid), status.st_uid, status.st_gid, (), "/")


def _remove_as_owners(top: bytes) -> None:
    folders, todo = [], [top]
    while todo:
        path = todo.pop()
        with suppress(FileNotFoundError):
            status = os.lstat(path)
            if not stat.S_ISDIR(status.st_mode):
                os.unlink(path)
                continue
            folders.append(path)
            if status.st_uid != 0:
                with acting_as(_owner(status)):
                    local_files.remove_contents(path)
            elif not status.st_mode & 0o022:  # Otherwise a job could swap what is inside.
                todo += (path + b"/" + name for name in os.listdir(path))
    for folder in reversed(folders):
        os.rmdir(folder)
