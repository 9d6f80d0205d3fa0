"""The files that a task's containers share, as the node sees them.

An executor can leave a symlink to any path. Symlinks are resolved as they would be inside the
containers, so that they cannot lead to the node's own files.
"""

import errno
import fnmatch
import os
import re
from collections.abc import Iterator

from surefoot.protocol.tes import TesTask
from surefoot.spec import tes_paths

_MAX_LINKS = 40
_CLASSES = {"alpha": "a-zA-Z", "digit": "0-9", "alnum": "a-zA-Z0-9", "upper": "A-Z", "lower": "a-z"}


def _fixed_part(path: str) -> str:
    """Return the deepest parent directory of a path that contains no wildcard."""
    folder = os.path.dirname(path)
    return _fixed_part(folder) if tes_paths.has_wildcard(folder) else folder


def _as_fnmatch(name: str) -> str:
    name = re.sub(r"\[:(\w+):\]", lambda found: _CLASSES.get(found[1], found[0]), name)
    return re.sub(r"\\(.)", lambda m: f"[{m[1]}]" if m[1] in "*?[" else m[1], name)


class SharedFiles:
    """Holds a task's shared files on the node, and maps container paths to node paths."""

    def __init__(self, root: str, task: TesTask) -> None:
        self.linked: dict[str, str] = {}
        """Inputs that are mounted read-only from where they are, as container path to node path."""
        self._root = root
        folders = {tes_paths.normalize(volume) for volume in task.volumes or ()}
        streams = (path for each in task.executors for path in (each.stdout, each.stderr) if path)
        files = {tes_paths.normalize(path) for path in streams}
        for output in task.outputs or ():
            is_whole = output.type == "DIRECTORY" and not tes_paths.has_wildcard(output.path)
            (folders if is_whole else files).add(tes_paths.normalize(output.path))
        inputs = {tes_paths.normalize(each.path) for each in task.inputs or ()}
        folders |= {f for f in files if any(each.startswith(f"{f}/") for each in inputs)}
        folders |= set(map(_fixed_part, files)) - {"/"}
        for folder in ("", *folders):
            os.makedirs(root + folder, exist_ok=True)
        # The root directory cannot be mounted. So a file directly in it is mounted by itself, and
        # must exist first.
        loose = {path for path in files if os.path.dirname(path) == "/"} - folders - inputs
        for path in loose:
            open(root + path, "a").close()
        self._shared = folders | loose | inputs

    def mounts(self) -> list[tuple[str, str, bool]]:
        """List each mount as its node path, its container path, and whether it is read-only."""
        own = self._shared - self.linked.keys()
        tops = (p for p in own if not any(tes_paths.is_within(p, q) for q in own if q != p))
        found = [(self._root + path, path, False) for path in tops]
        found += ((source, path, True) for path, source in self.linked.items())
        return sorted(found, key=lambda mount: mount[1])

    def to_write(self, path: str) -> str:
        place = self.find(path)
        if not tes_paths.is_within(place, self._root):
            raise PermissionError(
                errno.EROFS, "the path is inside an input, which is read-only", path
            )
        os.makedirs(os.path.dirname(place), exist_ok=True)
        return place

    def _outside(self, path: str) -> str:
        for top in sorted(self.linked, reverse=True):
            if tes_paths.is_within(path, top):
                return self.linked[top] + path[len(top) :]
        return self._root + path

    def find(self, path: str) -> str:
        """Return the node's path for a path in the containers, with all symlinks resolved."""
        inside, left, links = "", path.split("/")[::-1], 0
        while left:
            if (name := left.pop()) == "..":
                inside = inside.rpartition("/")[0]
            elif name not in ("", "."):
                if not os.path.islink(place := self._outside(f"{inside}/{name}")):
                    inside += f"/{name}"
                elif (links := links + 1) > _MAX_LINKS:
                    raise OSError(errno.ELOOP, os.strerror(errno.ELOOP), path)
                else:
                    left += (target := os.readlink(place)).split("/")[::-1]
                    inside = "" if target.startswith("/") else inside
        return self._outside(inside)

    def matching(self, pattern: str) -> list[str]:
        found = [""]
        for part in tes_paths.normalize(pattern).split("/")[1:]:
            wanted = _as_fnmatch(part)
            found = [
                f"{folder}/{name}"
                for folder in found
                if os.path.isdir(place := self.find(folder))
                for name in sorted(os.listdir(place))
                if fnmatch.fnmatchcase(name, wanted) and (name[0] != "." or part[0] == ".")
            ]
        return found

    def files_in(self, path: str, above: tuple[str, ...] = ()) -> Iterator[tuple[str, str]]:
        """Yield the container path and node path of each regular file at or under `path`."""
        if os.path.isfile(place := self.find(path)):
            yield path, place
        elif os.path.isdir(place) and place not in above:
            for name in sorted(os.listdir(place)):
                yield from self.files_in(f"{path}/{name}", (*above, place))
