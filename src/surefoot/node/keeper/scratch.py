"""Track the scratch directories where jobs run if the node lacks their project directory.

The jobs of one batch share a scratch directory, and its files are never copied back to the user.
"""

import os
import time
from contextlib import suppress
from itertools import islice

from surefoot.node.keeper.open_files import shown

_NAMED = 5
_IDLE_DIRECTORIES_REMEMBERED = 100


class Scratch:
    """One batch's scratch directory, and what is known about the jobs that have used it."""

    def __init__(self, path: bytes) -> None:
        self.path = path
        self.running = 0
        self.starts = 0
        self.kept_until_ns = 0
        """The end time of the most recent attempt whose files must be kept."""
        self.spoiled_since_ns: int | None = None
        """The earliest start of the attempts that a full disk has ended since `kept_until_ns`."""
        self.appended_to: set[bytes] = set()
        """Files that a job was seen to append to. Other jobs may have added to them as well."""
        self._named: set[bytes] = set()

    def enter(self) -> None:
        self.running += 1
        self.starts += 1

    def leave(self, keeps_its_files: bool) -> tuple[str, ...]:
        """Record that a job has ended, and return leftover paths that have not been reported yet.

        Only a few paths are reported for each directory. The directory is listed only when no job
        is running in it, so that a running job's temporary files are not reported.
        """
        self.running -= 1
        if keeps_its_files:
            self.kept_until_ns, self.spoiled_since_ns = time.time_ns(), None
        if self.running:
            return ()
        self.appended_to.clear()
        if len(self._named) >= _NAMED:
            return ()
        paths = []
        with suppress(OSError), os.scandir(self.path) as listing:
            others = (each.path for each in listing if each.name != b"__pycache__")
            paths = [path for path in islice(others, 2 * _NAMED) if path not in self._named]
        new = sorted(paths)[: _NAMED - len(self._named)]
        self._named.update(new)
        return tuple(map(shown, new))


class ScratchDirectories:
    """Keeps one `Scratch` for each path, and forgets the oldest of the idle ones."""

    def __init__(self) -> None:
        self._known: dict[bytes, Scratch] = {}

    def at(self, path: bytes) -> Scratch:
        if path not in self._known:
            idle = [each.path for each in self._known.values() if not each.running]
            for forgotten in idle[:-_IDLE_DIRECTORIES_REMEMBERED]:
                del self._known[forgotten]
            self._known[path] = Scratch(path)
        return self._known[path]
