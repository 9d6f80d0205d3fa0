"""Bind the inputs of a step's jobs, and add the edges that they imply."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from typing import NamedTuple

from surefoot.errors import BadInput
from surefoot.spec import paths
from surefoot.spec.batch import Jobs
from surefoot.spec.edges import EVERY, EdgeBuilder, Need, runs_of
from surefoot.spec.files import InputRequest, ProducedInput, Reference, UserInput
from surefoot.spec.graph.binding import Binder
from surefoot.spec.graph.patterns import glob_of
from surefoot.spec.late_sources import LateItems
from surefoot.spec.text import quoted

_Producers = list[tuple[str, range]]


class UnresolvedInput(NamedTuple):
    """An input of one job that could not be resolved, with the message for the user."""

    entry: int
    position: int
    message: str
    text: str = ""


class _Binding(NamedTuple):
    producers: Sequence[tuple[str, range]] = ()
    problem: str | None = None
    is_found: bool = False
    is_certain: bool = False
    """It is the user's file, which cannot turn out to be absent."""
    is_omitted: bool = False
    """Only jobs that are already known to be omitted would make it."""


class StepInputs:
    """Resolves a step's inputs, once for each distinct path."""

    def __init__(
        self,
        jobs: Jobs,
        binder: Binder,
        edges: EdgeBuilder,
        is_omitted: Callable[[str, int], bool],
    ) -> None:
        """`is_omitted` says whether a step's job at a position is known to be omitted."""
        self.bound: dict[InputRequest, list[Reference]] = {}
        self.omitted: set[int] = set()
        """The jobs that require an output of an omitted job."""
        self._jobs = jobs
        self._binder = binder
        self._edges = edges
        self._is_omitted = is_omitted
        self._bindings: dict[InputRequest, _Binding] = {}
        self._reported: set[InputRequest] = set()

    def bind_jobs(
        self, positions: Iterable[int], bound_before: Collection[int] = ()
    ) -> Iterator[UnresolvedInput]:
        """Resolve the jobs' inputs, except the entries in `bound_before`. Yield each failure."""
        jobs = self._jobs
        if not jobs.files.inputs:
            return
        for position in positions:
            named, frames = jobs.named(position), jobs.items.chunk(position)
            try:
                requirements = list(jobs.files.requirements(named, frames))
            except BadInput:
                yield from self._bad_paths(position)
                continue
            needed: defaultdict[int, _Producers] = defaultdict(list)
            failures: list[InputRequest] = []
            for alternatives in requirements:
                requests = (request for each in alternatives for request in each)
                if not (bound_before and all(r.entry in bound_before for r in requests)):
                    failures += self._meet(position, alternatives, needed)
            for entry, producers in needed.items():
                for slot, (step, run) in enumerate(_joined(producers)):
                    self._edges.add(position, step, self.need(entry), run, (entry, slot))
            if position in self.omitted:
                continue
            for request in failures:
                if request not in self._reported:
                    self._reported.add(request)
                    problem = self._bindings[request].problem or self._no_choice(
                        request, requirements
                    )
                    yield UnresolvedInput(request.entry, position, problem, request.text)

    def _meet(
        self,
        position: int,
        alternatives: list[list[InputRequest]],
        needed: defaultdict[int, _Producers],
    ) -> list[InputRequest]:
        """Bind alternatives until one is certain. Return the requests that are mistakes."""
        is_possible = is_omitted = False
        requests: list[InputRequest] = []
        for alternative in alternatives:
            bindings = [self.binding(request) for request in alternative]
            requests += alternative
            if failed := [r for r, each in zip(alternative, bindings, strict=True) if each.problem]:
                return failed
            for request, each in zip(alternative, bindings, strict=True):
                needed[request.entry] += each.producers
            is_omitted |= any(each.is_omitted for each in bindings)
            is_possible |= all(each.is_found and not each.is_omitted for each in bindings)
            if all(each.is_certain for each in bindings):
                break
        spec = self._jobs.spec
        if is_possible or spec.inputs[requests[0].entry].optional:
            return []
        if is_omitted and not spec.always:
            self.omitted.add(position)
        return [] if is_omitted else requests[:1]

    def _no_choice(self, first: InputRequest, requirements: list[list[list[InputRequest]]]) -> str:
        alternatives = next(each for each in requirements if any(first in one for one in each))
        if not first.text:
            return "has only blank values among the alternatives of first_of."
        listed = ", ".join(quoted(request.text) for each in alternatives for request in each)
        return f"needs one of {listed}, but no step makes any of them and none exists."

    def _bad_paths(self, position: int) -> Iterator[UnresolvedInput]:
        jobs = self._jobs
        for entry, template in enumerate(jobs.files.inputs):
            try:
                template.texts(jobs.named(position), jobs.items.chunk(position))
            except BadInput as error:
                yield UnresolvedInput(entry, position, f"has a bad input: {error}")

    def need(self, entry: int) -> Need:
        spec = self._jobs.spec
        return Need.END if spec.always or spec.inputs[entry].partial else Need.SUCCESS

    def binding(self, wanted: InputRequest) -> _Binding:
        if not wanted.text:
            self._bindings[wanted] = _Binding()
        if wanted not in self._bindings:
            try:
                found = self._binder.bind(self._jobs.files.inputs[wanted.entry], wanted.text)
            except BadInput as error:
                self._bindings[wanted] = _Binding(problem=str(error))
            else:
                self.bound[wanted], self._bindings[wanted] = found, self._described(found)
        return self._bindings[wanted]

    def _described(self, found: list[Reference]) -> _Binding:
        made = [each for each in found if isinstance(each, ProducedInput) and each.batch is None]
        producers = _joined([(each.step, producers_of(each)) for each in made])
        is_certain = bool(found) and all(isinstance(each, UserInput) for each in found)
        is_omitted = len(made) == len(found) > 0 and all(
            each.position is not None and self._is_omitted(each.step, each.position)
            for each in made
        )
        return _Binding(producers, None, bool(found), is_certain, is_omitted)


def producers_of(made: ProducedInput) -> range:
    """Return the positions to wait for. An edge to a placeholder grows to include all its jobs."""
    position = made.placeholder if made.position is None else made.position
    return EVERY if position is None else range(position, position + 1)


def varying_entries(jobs: Jobs) -> list[int]:
    """List the inputs of a dynamic step that can be bound only once its items are known."""
    params, templates = jobs.spec.params, jobs.files.inputs
    return [
        at
        for at, template in enumerate(templates)
        if template.varies(params) or template.entry.choice is not None
    ]


def input_shapes(jobs: Jobs, placeholder: int) -> set[str]:
    """Return patterns for the paths that a placeholder's jobs could have as `varying_entries`."""
    assert isinstance(jobs.items, LateItems)
    known, glob, shapes = jobs.known(placeholder), glob_of(jobs.items, placeholder), set()
    for template in (jobs.files.inputs[entry] for entry in varying_entries(jobs)):
        if template.is_blank(known):
            continue
        shape = template.shape(known, glob)
        sides = (paths.side_file(shape.rstrip("/"), side) for side in template.entry.sides)
        shapes |= {shape, *sides}
    return shapes


def _joined(needed: _Producers) -> _Producers:
    if len(needed) < 2:
        return needed
    whole = dict.fromkeys(step for step, run in needed if run == EVERY)
    positions: defaultdict[str, list[int]] = defaultdict(list)
    for step, run in needed:
        if step not in whole:
            positions[step] += run
    joined = [(step, run) for step, listed in positions.items() for run in runs_of(listed)]
    return [*((step, EVERY) for step in whole), *joined]
