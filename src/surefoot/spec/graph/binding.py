"""Resolve an input path to the outputs of other jobs, or else to the user's files."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from typing import Protocol

from surefoot.errors import BadInput
from surefoot.spec import paths, urls
from surefoot.spec.files import File, PathTemplate, ProducedInput, Reference, RemoteInput, UserInput
from surefoot.spec.graph.outputs import DeclaredOutput, OutputIndex, Outputs
from surefoot.spec.graph.patterns import OutputPattern, PatternIndex
from surefoot.spec.text import quoted


class UserFiles(Protocol):
    """The user's files, as a `Binder` looks them up."""

    def find(self, path: str) -> UserInput | None: ...

    def matching(self, pattern: str) -> list[str]: ...

    def for_nodes_to_find(self, path: str) -> RemoteInput | None:
        """Return a reference to a path that was not found, if a node might find it."""


class OmittedOutputs:
    """The outputs that omitted jobs would have made. Any live job's output comes before them."""

    def __init__(self) -> None:
        self.declared = OutputIndex()
        self.shapes = PatternIndex()
        """The outputs of omitted steps and placeholders that have no items."""

    def references(self, text: str, is_pattern: bool) -> Iterator[tuple[ProducedInput, bool]]:
        """Yield the omitted producers of a path or a pattern, each with whether it is certain."""
        if is_pattern:
            found = [output for output, _ in self.declared.matching(text)]
        elif output := self.declared.holding(text):
            found = [output]
        else:
            found = self.declared.under(text)
        for output in found:
            yield _produced_input(output.path, output), True
        for shape in self.shapes.that_may_make(text if is_pattern else paths.escaped(text)):
            path = shape.pattern if is_pattern else text
            made = ProducedInput(path, shape.step, shape.placeholder or 0, is_pattern=is_pattern)
            yield made, not shape.is_vague


class Binder:
    """Resolves one step's input paths and patterns to outputs, user files or remote inputs."""

    def __init__(self, step: str, outputs: Outputs, user_files: UserFiles) -> None:
        self.dynamic: Callable[[str], list[OutputPattern]] | None = None
        """Lists the dynamic steps' outputs that may match a pattern, and may feed this step."""
        self.placeholders: Mapping[str, int] = {}
        """The number of placeholders of each dynamic step."""
        self.is_made_for_others: Callable[[str], bool] = lambda _: False
        """Says whether a path looks like an output that a step makes for other items."""
        self.omitted_makers: Callable[[str, bool], list[ProducedInput]] = lambda *_: []
        """Lists the omitted jobs that would have made a path or, with True, a pattern."""
        self._step = step
        self._outputs = outputs
        self._user_files = user_files

    def bind(self, template: PathTemplate, text: str) -> list[Reference]:
        entry = template.entry
        if urls.is_url(text):
            return _with_sides(RemoteInput(text), template)
        if template.is_pattern:
            found = self._pattern(text)
            missing = "matches no file on disk and no output of any step"
        else:
            # A file there would be left over from a run in which the step still had this item.
            is_choice = entry.choice is not None and not template.is_cell
            found = self._path(
                text, may_be_on_disk=not (is_choice and self.is_made_for_others(text))
            )
            missing = "no step makes and which does not exist"
            if not found and (remote := self._user_files.for_nodes_to_find(text)):
                return _with_sides(remote, template)
        if not found and (template.is_cell or not entry.may_be_absent):
            raise BadInput(f"needs {quoted(text)}, which {missing}.")
        for main in {e.path: e for e in found if e.is_word and not _has_unknown_paths(e)}.values():
            for suffix in entry.sides:
                side = paths.normalize(paths.side_file(main.path.rstrip("/"), suffix))
                if not (sides := self._path(side)) and not self._is_omitted(main):
                    raise BadInput(
                        f"needs {quoted(side)} with {quoted(main.path)}, but no step makes that "
                        "side file and it does not exist."
                    )
                for each in sides:
                    each.is_word = False
                found += sides
        return found

    def _is_omitted(self, reference: Reference) -> bool:
        return isinstance(reference, ProducedInput) and any(
            made.step == reference.step for made in self.omitted_makers(reference.path, False)
        )

    def _path(self, path: str, may_be_on_disk: bool = True) -> list[Reference]:
        if output := self._outputs.holding(path):
            is_declared = output.path.rstrip("/") == path.rstrip("/")
            text = output.path if is_declared else path
            return [_produced_input(text, output, is_declared=is_declared)]
        inside = filter(self._is_of_another_step, self._outputs.under(path))
        found: list[Reference] = [_produced_input(e.path, e, is_word=False) for e in inside]
        late = self._from_dynamic_steps(path, is_pattern=False)
        user_input = self._user_files.find(path) if may_be_on_disk else None
        if not found and not late:
            return self._omitted_or(path, [user_input] if user_input else [], is_pattern=False)
        own = []
        if user_input:
            own = [UserInput(user_input.path, user_input.files, not found, is_unsure=True)]
        if not found:
            return [*late, *own]
        directory = path.rstrip("/") + "/"
        for each in late:
            each.is_word = False
        return [UserInput(directory, [File(directory)]), *found, *late, *own]

    def _pattern(self, pattern: str) -> list[Reference]:
        if user_input := self._user_files.find(pattern):
            return [user_input]  # The pattern is the literal name of a file, such as take[1].wav.
        matches = [m for m in self._outputs.matching(pattern) if self._is_of_another_step(m[0])]
        mains = {output.path for output, _ in matches}
        found: list[Reference] = [
            _produced_input(pattern, output, is_pattern=True, is_declared=False)
            if is_inside
            else _produced_input(output.path, output)
            for output, is_inside in matches
            if output.side_of not in mains
        ]
        found += self._from_dynamic_steps(pattern, is_pattern=True)
        if found:
            return found
        on_disk = (p for p in self._user_files.matching(pattern) if not self._outputs.holding(p))
        own: list[Reference] = [each for path in on_disk if (each := self._user_files.find(path))]
        return self._omitted_or(pattern, own, is_pattern=True)

    def _omitted_or(self, text: str, on_disk: list[Reference], is_pattern: bool) -> list[Reference]:
        """Prefer an omitted job to what is on disk, which would be that job's old output."""
        return [*self.omitted_makers(text, is_pattern)] or on_disk

    def _from_dynamic_steps(self, text: str, is_pattern: bool) -> list[ProducedInput]:
        if not self.dynamic:
            return []
        by_step: defaultdict[str, dict[int | None, None]] = defaultdict(dict)
        for shape in self.dynamic(text if is_pattern else paths.escaped(text)):
            if shape.step != self._step:
                by_step[shape.step][shape.placeholder] = None
        return [
            ProducedInput(text, step, None, None, True, is_pattern, False, None, placeholder)
            for step, listed in by_step.items()
            for placeholder in ([None] if len(listed) == self.placeholders.get(step) else listed)
        ]

    def _is_of_another_step(self, output: DeclaredOutput) -> bool:
        return output.step != self._step or output.batch is not None


def _with_sides(main: RemoteInput, template: PathTemplate) -> list[Reference]:
    sides = (
        RemoteInput(
            paths.side_file(main.path, suffix),
            False,
            main.in_project and paths.side_file(main.in_project, suffix),
        )
        for suffix in template.entry.sides
    )
    return [main, *sides]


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


def _has_unknown_paths(reference: Reference) -> bool:
    """Say whether a reference's paths will be known only after its producer has run."""
    return isinstance(reference, ProducedInput) and reference.is_pattern
