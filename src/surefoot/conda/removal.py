"""Remove the environments, abandoned builds and downloads that have not been used for some time."""

import os
import time
from contextlib import suppress

from surefoot.conda.builds import Build, names_in
from surefoot.conda.environments import Environments, claim_path, claims_in
from surefoot.storage.local import files

_ABANDONED_AFTER_SECONDS = 86400
# A node that the server has given up may still be running its jobs.
_LOST_USER_KEPT_SECONDS = 7 * 86400


class Removal:
    """One pass over environments, which counts what it removes. What fails is left for the next."""

    def __init__(self, before: float, dry_run: bool = False) -> None:
        """No batch that is still kept, or live, was submitted earlier than `before`."""
        self.environments = 0
        self.size_bytes = 0
        self._before = before
        self._dry_run = dry_run

    def sweep(self, store: str) -> None:
        place = Environments(store)
        for name in names_in(place.envs):
            with suppress(OSError):
                self._sweep_folder(f"{place.envs}/{name}")
        for name in names_in(place.archives):
            with suppress(OSError):
                if (status := os.stat(path := f"{place.archives}/{name}")).st_mtime < self._before:
                    if not self._dry_run:
                        os.unlink(path)
                    self.size_bytes += status.st_size

    def _sweep_folder(self, folder: str) -> None:
        claims = claims_in(folder)
        claimed = {build.path for build in claims.values()}
        for path in (f"{folder}/{name}" for name in names_in(folder)):
            if os.path.islink(path):
                continue
            build = Build(path)
            if build.is_complete:
                is_due, remove = self._is_unused(build), build.remove_if_unused
            else:
                is_due, remove = _is_abandoned(build, path in claimed), build.remove_if_incomplete
            if is_due:
                size_bytes = _size_bytes(build)
                if self._dry_run or remove():
                    self.environments += 1
                    self.size_bytes += size_bytes
        if not self._dry_run:
            for number, build in claims.items():
                if not os.path.exists(build.path):
                    os.unlink(claim_path(folder, number))
            os.rmdir(folder)  # This fails unless the folder is empty.

    def _is_unused(self, build: Build) -> bool:
        users = names_in(build.users)
        # Each job changes this time, when it starts and when it ends.
        if os.stat(build.users).st_mtime >= self._before:
            return False
        lost_before = min(self._before, time.time() - _LOST_USER_KEPT_SECONDS)
        if not all(user.isdecimal() and int(user) < lost_before * 1e6 for user in users):
            return False
        if not self._dry_run:
            for user in users:
                build.remove_user(int(user))
        return True


def _is_abandoned(build: Build, is_claimed: bool) -> bool:
    if is_claimed and build.has_dead_builder():  # A builder takes its lock before it claims.
        return True
    changed_at = build.last_beat() or os.stat(build.path).st_mtime
    return time.time() - changed_at > _ABANDONED_AFTER_SECONDS


def _size_bytes(build: Build) -> int:
    entries = files.walk(os.fsencode(build.path))
    return sum(entry.stat(follow_symlinks=False).st_size for entry in entries)
