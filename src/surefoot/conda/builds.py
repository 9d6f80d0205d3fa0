"""The directory of one try at building an environment, and the steps in its life.

Hosts that share a file system may not share locks or clocks. So everything that must be right rests
on the creation, renaming and removal of one directory, which are atomic even on NFS:

    building/    exists from the start, and is renamed to `users` once the environment is on disk
    users/       has a file for each job that uses the environment
    env/         is the environment. It is never moved, and its path is never used again

Whoever removes a build must first remove `building` or `users`. The first makes the builder's
rename fail. The second succeeds only if no job is there, and lets no job in afterwards.
"""

import errno
import os
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from typing import IO

from surefoot.storage.local import files, locks
from surefoot.storage.local.account_rights import as_agent

_BEAT_SECONDS = 2.0
_POLL_SECONDS = 0.2
SILENCE_SECONDS = 90.0
"""How long a builder may be silent before another builds too. Being wrong only wastes a build."""


@cache
def _this_boot() -> str:
    with as_agent(), open("/proc/sys/kernel/random/boot_id") as file:
        return file.read(8)


def _open(path: str, mode: str) -> IO[bytes]:
    """Open a file without waiting, even if a job has put a named pipe in its place."""
    return open(path, mode, opener=lambda name, flags: os.open(name, flags | os.O_NONBLOCK, 0o666))


def names_in(folder: str) -> list[str]:
    """List a directory. This also makes an NFS client drop what it has cached about the entries."""
    try:
        return os.listdir(folder)
    except OSError as error:
        if is_gone(error) or error.errno == errno.ENOTDIR:
            return []
        raise


def is_gone(error: OSError) -> bool:
    return error.errno in (errno.ENOENT, errno.ESTALE)


class Build:
    """One directory in which an environment is being built, or has been built."""

    def __init__(self, path: str) -> None:
        self.path = path
        self.prefix = f"{path}/env"
        self.scratch = f"{path}/scratch"
        self.users = f"{path}/users"
        self._building = f"{path}/building"
        self._heartbeat = f"{path}/heartbeat"

    @classmethod
    def new_in(cls, folder: str) -> "Build":
        return cls(f"{folder}/{_this_boot()}-{os.urandom(6).hex()}")

    @property
    def is_complete(self) -> bool:
        return "users" in names_in(self.path)

    @contextmanager
    def in_progress(self) -> Iterator[None]:
        """Create the directory, and show that its builder is alive until the block ends.

        Unless the block calls `complete`, the directory is then removed.
        """
        os.makedirs(self.scratch)
        has_ended = threading.Event()

        def beat() -> None:
            while not has_ended.wait(_BEAT_SECONDS):
                with suppress(OSError):
                    os.utime(self._heartbeat)

        try:
            with _open(self._heartbeat, "wb") as heartbeat:
                with suppress(locks.NoLocks):
                    locks.lock(heartbeat, self._heartbeat)
                os.mkdir(self._building)
                threading.Thread(target=beat, daemon=True).start()
                yield
        finally:
            has_ended.set()
            with suppress(OSError):  # `gc` removes whatever is left.
                self.remove_if_incomplete()

    def complete(self) -> None:
        """Let jobs use the environment, once it would survive a power cut."""
        files.remove(os.fsencode(self.scratch))
        entries = files.walk(top := os.fsencode(self.path))
        files.sync_all([top, *(entry.path for entry in entries if not entry.is_symlink())])
        os.utime(self._building)
        os.rename(self._building, self.users)

    def wait(self) -> None:
        """Wait until the build has ended, or until its builder is dead or silent."""
        last_beat, heard_at = None, time.monotonic()
        while "building" in names_in(self.path) and not self.has_dead_builder():
            if (beat := self.last_beat()) != last_beat:
                last_beat, heard_at = beat, time.monotonic()
            elif time.monotonic() - heard_at > SILENCE_SECONDS:
                return
            time.sleep(_POLL_SECONDS)

    def last_beat(self) -> float | None:
        with suppress(OSError), _open(self._heartbeat, "rb") as file:  # Opening refreshes NFS.
            return os.fstat(file.fileno()).st_mtime
        return None

    def has_dead_builder(self) -> bool:
        """Say whether the builder is known to have ended, as only its own host can know."""
        if os.path.basename(self.path).startswith(_this_boot()):
            with suppress(OSError, locks.NoLocks), _open(self._heartbeat, "rb") as file:
                return locks.lock(file, self._heartbeat, is_shared=True)
        return False

    def add_user(self, user: int) -> bool:
        """Keep the environment from being removed. Return False if it cannot be used."""
        if not self.is_complete:
            return False
        try:
            _open(f"{self.users}/{user}", "wb").close()
        except OSError as error:
            if not is_gone(error):
                raise
            return False
        return True

    def remove_user(self, user: int) -> None:
        with suppress(OSError):  # `gc` ignores a user that is left, once it is old enough.
            os.unlink(f"{self.users}/{user}")

    def remove_if_unused(self) -> bool:
        try:
            os.rmdir(self.users)
        except OSError:
            return False
        # After a power cut, `users` must not come back beside half of an environment.
        files.sync(os.fsencode(self.path))
        files.remove(os.fsencode(self.path))
        return True

    def remove_if_incomplete(self) -> bool:
        with suppress(FileNotFoundError):
            os.rmdir(self._building)
        if self.is_complete:
            return False
        files.remove(os.fsencode(self.path))
        return True
