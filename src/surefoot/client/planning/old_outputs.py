"""Separate the outputs of earlier runs from the user's own files, among inputs on disk.

If an input directory contains declared outputs, a job gets those outputs and the user's files. It
does not get old outputs that the workflow no longer makes. Marks in the project directory identify
the old outputs. The ledger is asked only to give warnings, and to mark outputs that this workflow
published before they needed a mark.
"""

import os
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property

from surefoot.client.planning.steps import PlannedStep
from surefoot.errors import BadInput
from surefoot.home import current_umask
from surefoot.protocol.files import OldOutput
from surefoot.spec import paths
from surefoot.spec.batch import CANDIDATES
from surefoot.spec.files import File, ProducedInput, Reference, UserInput
from surefoot.spec.graph.patterns import OutputPattern
from surefoot.spec.text import quoted, to_bytes
from surefoot.spec.workflow.model import Workflow
from surefoot.storage.local.digests import Digests
from surefoot.storage.local.output_marks import Marks

AskLedger = Callable[[Mapping[str, str]], Iterable[OldOutput]]
"""Takes digests by path, and lists the files that still hold what Surefoot last published."""


def produced_source_message(planned: PlannedStep, path: str, producer: str) -> str:
    return (
        f"{planned.subject} takes its items from {quoted(path, 300)}, which is an output of "
        f"{producer}. The file was read at submission, before {producer} has run, so it would be "
        "out of date. To have it read afterwards, delete it, and make it the step's own sheet or "
        f"lines, with the path that {producer} declares."
    )


class OldOutputs:
    """Removes old outputs from a submission's inputs, and collects warnings about them."""

    def __init__(self, workflow: Workflow, steps: Sequence[PlannedStep], digests: Digests) -> None:
        self.warnings: list[str] = []
        self.marked: tuple[str, ...] = ()
        self.has_left_out = False
        self._workflow = workflow
        self._steps = steps
        self._digests = digests
        self._marks = Marks(workflow.root)
        self._known: dict[str, OldOutput] = {}
        self._unmarked: list[File] = []
        self._tops: set[str] = set()

    def remove_from_inputs(self, ask_ledger: AskLedger, followed: Collection[int]) -> None:
        """Remove old outputs from the steps' inputs.

        `followed` lists the batches that this submission builds on.
        """
        sources = list(self._sources_from_dynamic_steps())
        files = [file for planned in self._steps for file in planned.user_files()]
        files += (file for _, file, _ in sources)
        asked = {file.path: file.digest for file in files if file.digest and file.path[0] != "/"}
        self._known = {each.path: each for each in ask_ledger(asked) if each.batch not in followed}
        for planned, file, producer in sources:
            self._tops.add(_top_of(file.path))
            if self._is_old(file):
                raise BadInput(produced_source_message(planned, file.path, producer))
        for planned in self._steps:
            self._remove_from_step(planned)
        self.marked = tuple(sorted(self._tops))

    def add_missing_marks(self) -> None:
        with suppress(OSError):  # The project directory may be read-only to this user.
            self._marks.add(self._unmarked, current_umask())

    def _remove_from_step(self, planned: PlannedStep) -> None:
        for (entry, text), references in planned.bound.items():
            if entry != CANDIDATES and may_hold_both(text, references):
                self._tops.add(_top_of(text))
            for at, user_input in enumerate(references):
                if not isinstance(user_input, UserInput):
                    continue
                if user_input.is_unsure or (
                    entry == CANDIDATES and self._holds_outputs(user_input.path)
                ):
                    self._tops.add(_top_of(user_input.path))
                    own = self._own_files(planned, user_input)
                    references[at] = UserInput(
                        user_input.path, own, user_input.is_word, user_input.is_unsure
                    )
            references[:] = [
                each for each in references if not isinstance(each, UserInput) or each.files
            ]
        if old := [file.path for file in planned.user_files() if self._is_this_workflows(file)]:
            self.warnings.append(
                f"{planned.subject} reads {_listed(old)} from disk. That file is an old output of "
                f"batch {self._known[old[0]].batch}, and no step of this workflow produces it now, "
                "so it will never be updated. Delete the file, or add a step that produces it."
            )

    def _own_files(self, planned: PlannedStep, user_input: UserInput) -> list[File]:
        old = {file.path for file in user_input.files if self._is_old(file)}
        old.discard(user_input.path if user_input.path.endswith("/") else "")
        own = [file for file in user_input.files if file.path not in old]
        self.has_left_out |= bool(old)
        if obsolete := sorted(
            path for path in old if path[-1] != "/" and not self._producer_of(path)
        ):
            self.warnings.append(
                f"{planned.subject} reads {quoted(user_input.path, 300)} without "
                f"{_listed(obsolete)}, because that file is an output of an earlier run and no "
                "step of this workflow produces it."
            )
        if (
            not self._marks.exist_for(user_input.path)
            and user_input.path in self._published_directories
        ):
            alike = [file.path for file in own if file.digest and self._producer_of(file.path)]
            if alike:
                self.warnings.append(
                    f"{planned.subject} treats {_listed(alike)} as one of your own files, because "
                    "there is no record that Surefoot produced it. If the file is an old output of "
                    f"step {quoted(self._producer_of(alike[0]) or '')}, delete it."
                )
        # Also leave out any directory that contained only old outputs.
        emptied = _directories_above(old) - _directories_above(
            file.path for file in own if file.digest
        )
        own = [file for file in own if file.path not in emptied or file.path == user_input.path]
        # A directory may exist only because the batch's outputs were published in it. That must not
        # make a second submission count as different work.
        is_only_the_directory = user_input.is_unsure and len(own) == 1 and not own[0].digest
        return [] if is_only_the_directory else own

    def _is_old(self, file: File) -> bool:
        if self._marks.has(file):
            return True
        if file.path in self._known and (
            self._is_this_workflows(file) or self._producer_of(file.path)
        ):
            self._unmarked.append(file)
            return True
        return False

    def _is_this_workflows(self, file: File) -> bool:
        """Return whether an earlier run of this same workflow published the file.

        One-line commands never count. They are named after their program, so unrelated commands
        often have the same name.
        """
        known, workflow = self._known.get(file.path), self._workflow
        return known is not None and known.workflow == workflow.name and not workflow.is_command

    def _producer_of(self, path: str) -> str | None:
        """Return the name of a step whose output patterns match this path, if there is one."""
        wanted = paths.escaped(path)
        return next((shape.step for shape in self._shapes if shape.may_make(wanted)), None)

    @cached_property
    def _shapes(self) -> list[OutputPattern]:
        return [shape for planned in self._steps for shape in planned.shapes()]

    @cached_property
    def _declared(self) -> list[str]:
        return [output.path for planned in self._steps for _, output in planned.declared]

    @cached_property
    def _output_directories(self) -> set[str]:
        return _directories_above(self._declared)

    def _holds_outputs(self, path: str) -> bool:
        return path in self._output_directories

    @cached_property
    def _published_directories(self) -> set[str]:
        root = self._workflow.root
        present = (path for path in self._declared if os.path.exists(to_bytes(f"{root}/{path}")))
        return _directories_above(present)

    def _sources_from_dynamic_steps(self) -> Iterator[tuple[PlannedStep, File, str]]:
        """Yield each source file that a dynamic step may make, with its reader and its producer.

        The outputs of a dynamic step are not known yet, so only an earlier run can show that the
        step really makes the file.
        """
        late = [shape for each in self._steps if each.spec.late for shape in each.shapes()]
        if late:
            for planned in self._steps:
                for source, _ in planned.step.source_files:
                    path = os.path.relpath(source, self._workflow.root)
                    producers = [
                        shape.step for shape in late if shape.may_make(paths.escaped(path))
                    ]
                    if producers and os.path.isfile(to_bytes(source)):
                        yield (
                            planned,
                            self._digests.of(to_bytes(source)).as_file(path),
                            producers[0],
                        )


def may_hold_both(text: str, references: list[Reference]) -> bool:
    """Return whether an input takes the user's files from a place where steps put outputs too."""
    made = (each for each in references if isinstance(each, ProducedInput) and not each.is_pattern)
    directory = text.rstrip("/") + "/"
    return any(
        each.position is None or (each.path != directory and each.path.startswith(directory))
        for each in made
    )


def _top_of(path: str) -> str:
    return path.partition("/")[0]


def _directories_above(listed: Iterable[str]) -> set[str]:
    return {f"{parent}/" for path in listed for parent in paths.parents(path)}


def _listed(found: list[str]) -> str:
    more = f" (and {len(found) - 1:,} more)" if len(found) > 1 else ""
    return quoted(found[0], 300) + more
