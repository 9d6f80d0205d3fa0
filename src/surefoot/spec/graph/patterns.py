"""Patterns for the outputs that cannot be listed yet, and an index of them."""

from bisect import bisect_left
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from surefoot.spec import paths
from surefoot.spec.batch import Jobs
from surefoot.spec.files import FileTemplates
from surefoot.spec.late_sources import LateItems


class OutputPattern(NamedTuple):
    """A pattern for the paths that a dynamic step will output once its items are known."""

    step: str
    pattern: str
    placeholder: int | None = None
    """The placeholder whose jobs make the paths. None stands for the whole step."""

    def may_make(self, wanted: str) -> bool:
        """Say whether the step might produce something that matches the pattern `wanted`.

        `wanted` may name an output, a directory that contains outputs, or a path inside an output.
        """
        made, name = self.pattern.rstrip("/"), wanted.rstrip("/")
        return (
            paths.may_overlap(made, name)
            or (self.pattern.endswith("/") and paths.reaches_into(name, made))
            or (not paths.is_pattern(name) and paths.reaches_into(made, name))
        )

    @property
    def is_vague(self) -> bool:
        """Whether the pattern starts with a wildcard, so that the user's files may well match."""
        return not paths.literal_ends(self.pattern)[0]


def output_shapes(files: FileTemplates, known: Mapping[str, str], glob: str | None) -> list[str]:
    shapes: list[str] = []
    for template in files.outputs:
        pattern = template.shape(known, glob)
        sides = (paths.side_file(pattern.rstrip("/"), suffix) for suffix in template.entry.sides)
        shapes += (pattern, *sides)
    return shapes


def glob_of(items: LateItems, placeholder: int) -> str | None:
    """Return a pattern that the `{path}` of each of a placeholder's jobs will match."""
    return None if items.late.table else items.scope(placeholder).within


def placeholder_shapes(jobs: Jobs, placeholder: int) -> list[OutputPattern]:
    assert isinstance(jobs.items, LateItems)
    shapes = output_shapes(jobs.files, jobs.known(placeholder), glob_of(jobs.items, placeholder))
    return [OutputPattern(jobs.spec.name, shape, placeholder) for shape in shapes]


class PatternIndex:
    """Finds the patterns that may match a path, without trying each of them.

    A step may have a pattern for each of thousands of samples. They differ in their literal starts.
    """

    def __init__(self, patterns: Iterable[OutputPattern] = ()) -> None:
        self._by_start: dict[str, list[tuple[int, OutputPattern]]] = {}
        self._lengths: set[int] = set()
        self._starts: list[str] | None = None
        self._count = 0
        self.extend(patterns)

    def __bool__(self) -> bool:
        return self._count > 0

    def extend(self, patterns: Iterable[OutputPattern]) -> None:
        for each in patterns:
            start = _literal_start(each.pattern)
            self._by_start.setdefault(start, []).append((self._count, each))
            self._lengths.add(len(start))
            self._starts, self._count = None, self._count + 1

    def that_may_make(self, wanted: str) -> list[OutputPattern]:
        """List the patterns that may match the pattern `wanted`, in the order of their arrival."""
        near = [pair for start in self._near(wanted) for pair in self._by_start.get(start, ())]
        return [each for _, each in sorted(near) if each.may_make(wanted)]

    def _near(self, wanted: str) -> Iterator[str]:
        if self._starts is None:
            self._starts = sorted(self._by_start)
        start, starts = _literal_start(wanted), self._starts
        yield from (start[:length] for length in self._lengths if length < len(start))
        yield from starts[bisect_left(starts, start) : bisect_left(starts, start + paths.LAST)]


def _literal_start(pattern: str) -> str:
    return paths.literal_ends(pattern.rstrip("/"))[0]
