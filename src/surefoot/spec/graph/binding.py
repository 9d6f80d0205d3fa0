"""Resolve a step's inputs to the outputs of other jobs, or else to the user's files."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple, Protocol

from surefoot.errors import BadInput
from surefoot.spec import paths, urls
from surefoot.spec.batch import Jobs, StepSpec
from surefoot.spec.edges import EVERY, EdgeBuilder, Need, runs_of
from surefoot.spec.files import (
    File,
    InputRequest,
    PathTemplate,
    ProducedInput,
    Reference,
    RemoteInput,
    UserInput,
)
from surefoot.spec.graph.outputs import DeclaredOutput, OutputIndex
from surefoot.spec.text import quoted


class UserFiles(Protocol):
    """The user's files, as a `Binder` looks them up."""

    def find(self, path: str) -> UserInput | None: ...

    def matching(self, pattern: str) -> list[str]: ...

    def nodes_see_more(self) -> bool: ...


class OutputPattern(NamedTuple):
    """A pattern for the paths that a dynamic step will output once its items are known."""

    step: str
    pattern: str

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


def shapes_of(spec: StepSpec, glob: str | None) -> list[OutputPattern]:
    shapes: list[OutputPattern] = []
    for template in spec.file_templates().outputs:
        pattern = template.shape(spec.params, glob)
        sides = (paths.side_file(pattern.rstrip("/"), suffix) for suffix in template.entry.sides)
        shapes += (OutputPattern(spec.name, each) for each in (pattern, *sides))
    return shapes


class Binder:
    """Resolves an input path or pattern to job outputs, the user's files or a remote input."""

    def __init__(self, outputs: OutputIndex, user_files: UserFiles) -> None:
        self.shapes: list[OutputPattern] = []
        self._outputs = outputs
        self._user_files = user_files

    def bind(self, step: str, template: PathTemplate, text: str) -> list[Reference]:
        if urls.is_url(text):
            return _remote(text, template)
        if template.is_pattern:
            found = self._pattern(step, text)
            missing = "matches no file on disk and no output of any step"
        else:
            found = self._path(step, text)
            missing = "no step makes and which does not exist"
        if (
            not found
            and text[0] == "/"
            and not template.is_pattern
            and self._user_files.nodes_see_more()
        ):
            return _remote(text, template)
        if not found and not template.entry.optional:
            raise BadInput(f"needs {quoted(text)}, which {missing}.")
        for main in {e.path: e for e in found if e.is_word and not _has_unknown_paths(e)}.values():
            for suffix in template.entry.sides:
                side = paths.normalize(paths.side_file(main.path.rstrip("/"), suffix))
                if not (sides := self._path(step, side)):
                    raise BadInput(
                        f"needs {quoted(side)} with {quoted(main.path)}, but no step makes that "
                        "side file and it does not exist."
                    )
                for each in sides:
                    each.is_word = False
                found += sides
        return found

    def _path(self, step: str, path: str) -> list[Reference]:
        if output := self._outputs.holding(path):
            is_declared = output.path.rstrip("/") == path.rstrip("/")
            return [
                _produced_input(
                    output.path if is_declared else path, output, is_declared=is_declared
                )
            ]
        inside = [
            output for output in self._outputs.under(path) if _is_of_another_step(output, step)
        ]
        found: list[Reference] = [
            _produced_input(each.path, each, is_word=False) for each in inside
        ]
        late = self._from_dynamic_steps(step, path, is_pattern=False)
        user_input = self._user_files.find(path)
        if not found and not late:
            return [user_input] if user_input else []
        own = (
            [UserInput(user_input.path, user_input.files, not found, is_unsure=True)]
            if user_input
            else []
        )
        if not found:
            return [*late, *own]
        directory = path.rstrip("/") + "/"
        for each in late:
            each.is_word = False
        return [UserInput(directory, [File(directory)]), *found, *late, *own]

    def _pattern(self, step: str, pattern: str) -> list[Reference]:
        if user_input := self._user_files.find(pattern):
            return [user_input]  # The pattern is the literal name of a file, such as take[1].wav.
        matches = [
            pair for pair in self._outputs.matching(pattern) if _is_of_another_step(pair[0], step)
        ]
        mains = {output.path for output, _ in matches}
        found: list[Reference] = [
            _produced_input(pattern, output, is_pattern=True, is_declared=False)
            if is_inside
            else _produced_input(output.path, output)
            for output, is_inside in matches
            if output.side_of not in mains
        ]
        found += self._from_dynamic_steps(step, pattern, is_pattern=True)
        if found:
            return found
        on_disk = (
            path for path in self._user_files.matching(pattern) if not self._outputs.holding(path)
        )
        return [user_input for path in on_disk if (user_input := self._user_files.find(path))]

    def _from_dynamic_steps(self, step: str, text: str, is_pattern: bool) -> list[ProducedInput]:
        wanted = text if is_pattern or not self.shapes else paths.escaped(text)
        steps = dict.fromkeys(s.step for s in self.shapes if s.step != step and s.may_make(wanted))
        return [
            ProducedInput(text, name, None, is_pattern=is_pattern, is_declared=False)
            for name in steps
        ]


def _remote(path: str, template: PathTemplate) -> list[Reference]:
    sides = (RemoteInput(paths.side_file(path, suffix), False) for suffix in template.entry.sides)
    return [RemoteInput(path), *sides]


def _produced_input(
    path: str,
    by: DeclaredOutput,
    is_word: bool = True,
    is_pattern: bool = False,
    is_declared: bool = True,
) -> ProducedInput:
    return ProducedInput(
        path, by.step, by.position, by.batch, is_word, is_pattern, is_declared, by.rebase
    )


def _is_of_another_step(output: DeclaredOutput, step: str) -> bool:
    return output.step != step or output.batch is not None


def _has_unknown_paths(reference: Reference) -> bool:
    """Say whether a reference's paths will be known only after its producer has run."""
    return isinstance(reference, ProducedInput) and reference.is_pattern


class UnresolvedInput(NamedTuple):
    """An input of one job that could not be resolved, with the message for the user."""

    entry: int
    position: int
    message: str


class StepInputs:
    """Resolves a step's inputs, once for each distinct path, and adds the edges they imply."""

    def __init__(self, jobs: Jobs, binder: Binder, edges: EdgeBuilder) -> None:
        self.bound: dict[InputRequest, list[Reference]] = {}
        self._jobs = jobs
        self._binder = binder
        self._edges = edges
        self._producers: dict[InputRequest, list[tuple[str, range]]] = {}

    def bind_jobs(self, entries: Sequence[int] | None = None) -> Iterator[UnresolvedInput]:
        """Resolve every job's inputs, or only those in `entries`, and yield each failure."""
        jobs = self._jobs
        templates = list(enumerate(jobs.files.inputs))
        templates = [pair for pair in templates if entries is None or pair[0] in entries]
        for position in range(jobs.items.total if templates else 0):
            named, frames = jobs.named(position), jobs.items.chunk(position)
            for entry, template in templates:
                try:
                    texts = template.texts(named, frames)
                except BadInput as error:
                    yield UnresolvedInput(entry, position, f"has a bad input: {error}")
                    continue
                needed: list[tuple[str, range]] = []
                for text in texts:
                    try:
                        needed += self.producers(InputRequest(entry, text))
                    except BadInput as error:
                        yield UnresolvedInput(entry, position, str(error))
                for slot, (step, run) in enumerate(_joined(needed) if len(texts) > 1 else needed):
                    self._edges.add(position, step, self.need(entry), run, (entry, slot))

    def need(self, entry: int) -> Need:
        spec = self._jobs.spec
        return Need.END if spec.always or spec.inputs[entry].partial else Need.SUCCESS

    def producers(self, wanted: InputRequest) -> list[tuple[str, range]]:
        if wanted not in self._producers:
            self._producers[wanted] = []  # If binding fails, this entry prevents a second report.
            template = self._jobs.files.inputs[wanted.entry]
            found = self.bound[wanted] = self._binder.bind(
                self._jobs.spec.name, template, wanted.text
            )
            made = [
                each for each in found if isinstance(each, ProducedInput) and each.batch is None
            ]
            self._producers[wanted] = _joined(
                [
                    (m.step, EVERY if m.position is None else range(m.position, m.position + 1))
                    for m in made
                ]
            )
        return self._producers[wanted]


def _joined(needed: list[tuple[str, range]]) -> list[tuple[str, range]]:
    if len(needed) < 2:
        return needed
    whole = dict.fromkeys(step for step, run in needed if run == EVERY)
    positions: defaultdict[str, list[int]] = defaultdict(list)
    for step, run in needed:
        if step not in whole:
            positions[step] += run
    joined = [(step, run) for step, listed in positions.items() for run in runs_of(listed)]
    return [*((step, EVERY) for step in whole), *joined]
