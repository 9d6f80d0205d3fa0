"""Look up the files that jobs produced, by path or by pattern."""

from bisect import bisect_left
from collections import defaultdict
from functools import cached_property

from msgspec.structs import replace

from surefoot.spec import paths
from surefoot.spec.files import File


class ProducedFiles:
    """An index of produced files. Lookups return the files in their original order."""

    def __init__(self, files: list[File]) -> None:
        self.files = files
        self._index = {file.path: at for at, file in enumerate(files)}

    def at(self, path: str) -> list[File]:
        """Return the file at `path`, or the directory and its contents, or an empty list."""
        if path in self._index and not path.endswith("/"):
            return [self.files[self._index[path]]]
        directory = path.rstrip("/") + "/"
        found = self._starting(directory)
        return [File(directory), *found] if found and directory not in self._index else found

    def rebased(self, starts: tuple[str, str] | None) -> "ProducedFiles":
        if starts is None:
            return self
        moved = ((file, paths.rebased(file.path, starts)) for file in self.files)
        return ProducedFiles(
            [
                replace(f, path=to, side_of=f.side_of and paths.rebased(f.side_of, starts))
                for f, to in moved
                if to
            ]
        )

    def matching(self, pattern: str) -> list[str]:
        """List the paths that match a pattern. A side file is left out if its main file matches."""
        start = paths.literal_ends(pattern)[0].rstrip("/")
        found = {f.path: f for f in self._starting(start) if paths.matches(pattern, f.path)}
        return [path for path, file in found.items() if file.side_of not in found]

    def sides_of(self, path: str) -> list[str]:
        return self._sides.get(path, [])

    @cached_property
    def _sides(self) -> dict[str, list[str]]:
        sides = defaultdict(list)
        for file in self.files:
            if file.side_of:
                sides[file.side_of].append(file.path)
        return sides

    @cached_property
    def _sorted(self) -> list[str]:
        return sorted(self._index)

    def _starting(self, start: str) -> list[File]:
        names = self._sorted[
            bisect_left(self._sorted, start) : bisect_left(self._sorted, start + paths.LAST)
        ]
        return [self.files[at] for at in sorted(self._index[name] for name in names)]
