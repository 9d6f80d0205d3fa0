"""Tell a copy of a home, or of a node's folder, from the directory that it was copied from.

A copy names the same processes, agents and allocations as its original, so it must not act on them.
"""

import os
from contextlib import suppress
from typing import NamedTuple

from surefoot.home import Home


class Location(NamedTuple):
    """Where a directory was when this was written into it."""

    path: bytes
    inode: int

    @classmethod
    def of(cls, directory: str) -> "Location":
        return cls(os.path.realpath(os.fsencode(directory)), os.stat(directory).st_ino)

    def was_copied_to(self, directory: str) -> bool:
        """A directory that was renamed, or is mounted at a second path, is not a copy."""
        here = Location.of(directory)
        if here.path == self.path:
            return False  # Some file systems give new inode numbers at each mount.
        if here.inode != self.inode:
            return True
        try:
            original = os.stat(self.path)
        except OSError:
            return False
        # A snapshot keeps its inode numbers, but is another device.
        return original.st_ino == self.inode and original.st_dev != os.stat(directory).st_dev


def _recorded_location(home: Home) -> Location | None:
    with suppress(FileNotFoundError, ValueError), open(home.location, "rb") as file:
        inode, path = file.read().removesuffix(b"\n").split(b" ", 1)
        return Location(path, int(inode))
    return None


def record_location(home: Home) -> None:
    """Declare the home to be an original. Only the holder of its lock may call this."""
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
    import shlex  # Every command loads this module, and few get this far.

    if os.path.exists(home.ledger):
        restore, purpose = shlex.quote(home.ledger), "replace the original"
    else:
        restore, purpose = "BACKUP --db ANOTHER_DATABASE", "replace the original, or be its standby"
    return (
        f"the home {home.path} is a copy of {original}, and would take over that home's jobs.\n"
        f"  To use it beside the original: surefoot restore {restore}\n"
        f"  If it is to {purpose}, delete {home.location}"
    )
