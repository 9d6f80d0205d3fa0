"""An index of a batch's declared outputs, by path."""

from bisect import bisect_left
from collections.abc import Iterator
from typing import NamedTuple, Protocol

from surefoot.spec import paths
from surefoot.spec.batch import Jobs
from surefoot.spec.files import OutputPath


class DeclaredOutput(NamedTuple):
    """One output path, together with the job that declares it."""

    rank: int
    """The step's index in the batch. Outputs sort by `rank`, `position` and `number`."""
    position: int
    number: int
    path: str
    step: str
    side_of: str | None = None
    batch: int | None = None
    """Set if the output belongs to an earlier batch."""
    rebase: tuple[str, str] | None = None
    optional: bool = False


class Outputs(Protocol):
    """The declared outputs of a batch. `OutputIndex` describes the methods."""

    def holding(self, path: str) -> DeclaredOutput | None: ...

    def under(self, directory: str) -> list[DeclaredOutput]: ...

    def matching(self, pattern: str) -> list[tuple[DeclaredOutput, bool]]: ...


def outermost_outputs(jobs: Jobs, position: int) -> list[OutputPath]:
    outputs = jobs.outputs(position)
    if len(outputs) == 1:
        return outputs
    by_path = {output.path: output for output in reversed(outputs)}
    return [by_path[path] for path in paths.outermost(output.path for output in outputs)]


class OutputIndex:
    """Finds declared outputs by path or pattern, and detects outputs that conflict."""

    def __init__(self) -> None:
        self._outputs: dict[str, DeclaredOutput] = {}
        self._first_in: dict[str, DeclaredOutput] = {}
        """Maps each directory that contains outputs to the first output that was added in it."""
        self._sorted: tuple[list[str], list[str], list[str]] | None = None

    def add(self, output: DeclaredOutput) -> DeclaredOutput | None:
        """Add an output. If it conflicts with an existing output, return that output instead."""
        path = output.path.rstrip("/")
        if clash := self._outputs.get(path) or self._first_in.get(path):
            return clash
        new_parents = []
        for parent in paths.parents(path):
            if parent in self._first_in:
                break
            if clash := self._outputs.get(parent):
                return clash
            new_parents.append(parent)
        for parent in new_parents:
            self._first_in[parent] = output
        self._outputs[path] = output
        self._sorted = None
        return None

    def all(self) -> list[DeclaredOutput]:
        return list(self._outputs.values())

    def holding(self, path: str) -> DeclaredOutput | None:
        """Find the output that is `path`, or the output directory that contains `path`."""
        if found := self._outputs.get(path.rstrip("/")):
            return found
        above = (self._outputs.get(parent) for parent in paths.parents(path))
        return next((output for output in above if output and output.path.endswith("/")), None)

    def under(self, directory: str) -> list[DeclaredOutput]:
        name = directory.rstrip("/")
        if name not in self._first_in:
            return []
        return sorted(self._outputs[path] for path in _starting(self._names()[0], f"{name}/"))

    def matching(self, pattern: str) -> list[tuple[DeclaredOutput, bool]]:
        """List the outputs that match a pattern, each paired with False.

        Output directories that may contain matches are listed too, each paired with True.
        """
        names, reversed_names, directories = self._names()
        start, end = paths.literal_ends(pattern.rstrip("/"))
        by_start, by_end = _bounds(names, start), _bounds(reversed_names, end[::-1])
        if len(by_start) <= len(by_end):
            candidates = [names[at] for at in by_start]
        else:
            candidates = [reversed_names[at][::-1] for at in by_end]
        found = {n: False for n in candidates if paths.matches(pattern, self._outputs[n].path)}
        for name in (*paths.parents(start + "_"), *_starting(directories, start)):
            output = self._outputs.get(name)
            if (
                output
                and output.path.endswith("/")
                and paths.reaches_into(pattern, paths.escaped(name))
            ):
                found[name] = True
        return sorted((self._outputs[name], is_inside) for name, is_inside in found.items())

    def _names(self) -> tuple[list[str], list[str], list[str]]:
        if self._sorted is None:
            names = sorted(self._outputs)
            directories = [name for name in names if self._outputs[name].path.endswith("/")]
            self._sorted = names, sorted(name[::-1] for name in names), directories
        return self._sorted


def _bounds(names: list[str], start: str) -> range:
    return range(bisect_left(names, start), bisect_left(names, start + paths.LAST))


def _starting(names: list[str], start: str) -> Iterator[str]:
    return (names[at] for at in _bounds(names, start))
