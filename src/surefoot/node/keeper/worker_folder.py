"""Pass the files of each call to and from a worker whose sandbox outlasts the call.

A sandbox's mounts cannot change, so the worker has a folder of its own, and the keeper moves files
in and out of it. The worker can write to the subfolders, but cannot change what their paths lead
to. The keeper uses only the names directly in them, follows no symlink, and moves no directory.
"""

import os
from contextlib import suppress

from surefoot.node.keeper.free_space import NO_SPACE_ERRORS
from surefoot.node.keeper.job_accounts import give_directory
from surefoot.node.keeper.job_files import delete, entries_in, rights_of
from surefoot.node.keeper.protocol import (
    WORKER_FOLDER_PLACEHOLDER,
    WORKER_OUTPUT,
    WORKER_PIECES,
    WORKER_TEMPORARY,
    KeeperOrder,
    ReturnsFile,
    Sandbox,
)
from surefoot.node.keeper.spawn import CannotStart
from surefoot.python_worker.protocol import VALUE_FILE
from surefoot.storage.local.unix_accounts import UnixAccount

_SUBFOLDERS = (WORKER_PIECES, WORKER_OUTPUT, WORKER_TEMPORARY)
_VALUE_NAME = os.path.basename(VALUE_FILE).encode()


class WorkerFolder:
    """The part of the agent's disk that one sandboxed worker sees."""

    def __init__(self, first: KeeperOrder, account: UnixAccount | None) -> None:
        assert first.sandbox
        self._path = b"%s%d" % (first.sandbox.worker_folder_prefix, first.attempt)
        self._account = account
        self._lent: list[tuple[bytes, bytes]] = []
        self._value_target = b""

    def create(self, sandbox: Sandbox) -> Sandbox:
        """Create the folder, and return the sandbox that shows it."""
        try:
            self._make_directories()
        except OSError as error:
            if error.errno in NO_SPACE_ERRORS:
                raise  # The node takes no work for a moment, and the call waits.
            evidence = f"the worker's folder could not be made: {error.strerror}"
            raise CannotStart("start_failed", evidence) from None
        placeholder = WORKER_FOLDER_PLACEHOLDER.encode()
        return sandbox._replace(argv=[w.replace(placeholder, self._path) for w in sandbox.argv])

    def _make_directories(self) -> None:
        os.makedirs(self._path, 0o700)
        if self._account:
            os.chmod(self._path, 0o711)
        for name in _SUBFOLDERS:
            os.mkdir(self._inside(name), 0o700)

    def give_to_account(self) -> None:
        """Call this only once the sandbox is built, or bubblewrap could be led along a symlink."""
        if self._account:
            for name in _SUBFOLDERS:
                give_directory(self._inside(name), self._account)

    def exists(self) -> bool:
        """`gc` removes the folder once the batch has ended, and the batch may then be retried."""
        return os.path.isdir(self._inside(WORKER_OUTPUT))

    def returns_file(self, as_seen_inside: ReturnsFile) -> ReturnsFile:
        name = os.path.basename(as_seen_inside[0])
        return self._inside(WORKER_OUTPUT, name), *as_seen_inside[1:]

    def begin_call(self, sandbox: Sandbox) -> None:
        """Move a call's pieces in. The call fails when it reads a piece that could not be moved."""
        self._value_target = sandbox.value_target
        if sandbox.pieces:
            self._lent = [
                (path, self._inside(WORKER_PIECES, os.path.basename(path)))
                for path in sandbox.pieces
            ]
            with rights_of(self._account):
                for staged, lent in self._lent:
                    with suppress(OSError):
                        os.rename(staged, lent)

    def end_call(self, has_large_value: bool) -> None:
        """Move the pieces back, since deleting them can be slow, and move any large value out."""
        if self._lent:
            with rights_of(self._account):
                for staged, lent in self._lent:
                    with suppress(OSError):
                        os.rename(lent, staged)
            self._lent = []
        if has_large_value:
            self._take_value()

    def _take_value(self) -> None:
        """If this fails, the agent finds no value and fails the attempt."""
        try:
            # A directory cannot be renamed over a file.
            os.close(os.open(self._value_target, os.O_CREAT | os.O_EXCL, 0o600))
            os.rename(self._inside(WORKER_OUTPUT, _VALUE_NAME), self._value_target)
        except OSError:
            with suppress(OSError):
                os.unlink(self._value_target)

    def remove(self) -> None:
        """Call this only when no process is left in the sandbox."""
        for path in map(self._inside, _SUBFOLDERS):
            with suppress(OSError):
                with rights_of(self._account if os.lstat(path).st_uid else None):
                    delete([*entries_in(path, unlock=True)])
                os.rmdir(path)
        with suppress(OSError):
            os.rmdir(self._path)

    def _inside(self, *names: str | bytes) -> bytes:
        return os.path.join(self._path, *map(os.fsencode, names))
