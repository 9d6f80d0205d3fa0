"""The scratch directories in which jobs run on a node that lacks their project.

The jobs of one batch share such a directory, and nothing brings its files back.
"""

import os
import time
from contextlib import suppress
from itertools import islice

from surefoot.node.keeper.open_files import shown

_NAMED = 5
_IDLE_DIRECTORIES_REMEMBERED = 100


class Scratch:
    def __init__(self, path: bytes) -> None:
        self.path = path
        self.running = 0
        self.starts = 0
        self.kept_until_ns = 0
        """When the last attempt ended whose files must be kept."""
        self.spoiled_since_ns: int | None = None
        """When the first attempt began, of those that a full disk has ended since then."""
        self.appended_to: set[bytes] = set()
        """Files that a job was seen to append to. Other jobs may have added to them as well."""
        self._named: set[bytes] = set()

    def enter(self) -> None:
        self.running += 1
        self.starts += 1

    def leave(self, keeps_its_files: bool) -> tuple[str, ...]:
        """Return paths that have been left here and not reported yet, up to a few in all.

        It looks only when the last job has left, so as not to name a running job's temporary files.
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
    def __init__(self) -> None:
        self._known: dict[bytes, Scratch] = {}

    def at(self, path: bytes) -> Scratch:
        if path not in self._known:
            idle = [each.path for each in self._known.values() if not each.running]
            for forgotten in idle[:-_IDLE_DIRECTORIES_REMEMBERED]:
                del self._known[forgotten]
            self._known[path] = Scratch(path)
        return self._known[path]
