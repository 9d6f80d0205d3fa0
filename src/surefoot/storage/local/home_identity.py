"""Detect that a home, or a node's folder, is a copy of another directory.

A copy refers to the same processes, agents and allocations as its original, so it must not act on
them.
"""

import os
from contextlib import suppress
from typing import NamedTuple

from surefoot.home import Home


class Location(NamedTuple):
    """A directory's path and inode number, which are recorded inside the directory itself."""

    path: bytes
    inode: int

    @classmethod
    def of(cls, directory: str) -> "Location":
        return cls(os.path.realpath(os.fsencode(directory)), os.stat(directory).st_ino)

    def was_copied_to(self, directory: str) -> bool:
        """Return whether `directory` is a copy of the directory that was at this location.

        A directory that was renamed, or is mounted at a second path, is not a copy.
        """
        here = Location.of(directory)
        if here.path == self.path:
            return False  # Some file systems give new inode numbers at each mount.
        if here.inode != self.inode:
            return True
        try:
            original = os.stat(self.path)
        except OSError:
            return False
        # A snapshot keeps its inode numbers, but it is on another device.
        return original.st_ino == self.inode and original.st_dev != os.stat(directory).st_dev


def _recorded_location(home: Home) -> Location | None:
    with suppress(FileNotFoundError, ValueError), open(home.location, "rb") as file:
        inode, path = file.read().removesuffix(b"\n").split(b" ", 1)
        return Location(path, int(inode))
    return None


def record_location(home: Home) -> None:
    """Record that the home is an original. Only the holder of the home's lock may call this."""
    here = Location.of(home.path)
    if here == _recorded_location(home):
        return
    with open(draft := home.location + ".new", "wb") as file:
        file.write(b"%d %s\n" % (here.inode, here.path))
        file.flush()
        os.fsync(file.fileno())
    os.rename(draft, home.location)


def original_of(home: Home) -> str | None:
    """Return the path that the home was copied from, or None if it is not a copy."""
    recorded = _recorded_location(home)
    if recorded and recorded.was_copied_to(home.path):
        return os.fsdecode(recorded.path)
    return None


def refusal_of_copy(home: Home) -> str | None:
    """Explain why a home that is a copy cannot be served yet. Return None for any other home."""
    original = original_of(home)
    if original is None:
        return None
    import shlex  # It is imported here because every command loads this module, and few need shlex.

    if os.path.exists(home.ledger):
        restore, purpose = shlex.quote(home.ledger), "should replace the original"
    else:
        restore, purpose = (
            "BACKUP --db ANOTHER_DATABASE",
            "should replace the original or be its standby",
        )
    return (
        f"the home {home.path} is a copy of {original}, so a server here would take over the "
        "original's jobs.\n"
        f"  To use the copy as well as the original: surefoot restore {restore}\n"
        f"  If the copy {purpose}, delete {home.location}"
    )
