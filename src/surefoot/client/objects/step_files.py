"""Connect steps to file objects: list a step's outputs, and put files among a step's inputs."""

from collections.abc import Callable, Iterator
from functools import cached_property

from msgspec.structs import replace

from surefoot.client.objects.graph import Graph, Source
from surefoot.client.objects.marks import MARK, refuse_marks, refuse_marks_in
from surefoot.client.planning.items import lay_out
from surefoot.client.planning.layout import Layout
from surefoot.client.planning.steps import PlannedStep, rough_shape
from surefoot.errors import BadInput
from surefoot.spec import word_lists
from surefoot.spec.files import FileEntry
from surefoot.spec.located_tree import LocatedValue, Place, Problems
from surefoot.spec.placeholders import names_in
from surefoot.spec.text import quoted
from surefoot.spec.workflow.model import Workflow, WorkflowStep


def output_names(step: LocatedValue) -> list[str]:
    """Name a step's outputs. Those in a list are named by their positions."""
    outputs = step.mapping().get("outputs")
    if outputs and isinstance(outputs.value, dict):
        return list(outputs.value)
    return [str(at) for at in range(len(outputs.listed()) if outputs else 0)]


def files_among_inputs(graph: Graph, step: LocatedValue, subject: str) -> list[Source]:
    """List the file objects that a step reads, and refuse one in any other key."""
    keys = step.mapping()
    found = list(_files_in(graph, keys.pop("inputs"))) if "inputs" in keys else []
    for key, entry in keys.items():
        refuse_marks_in(entry, f"{key} of {subject}")
    return found


def _files_in(graph: Graph, entry: LocatedValue) -> Iterator[Source]:
    if not isinstance(entry.value, str):
        inner = entry.value.values() if isinstance(entry.value, dict) else entry.value or ()
        for each in inner:
            yield from _files_in(graph, each)
        return
    match graph.split(entry.value, entry.place):
        case ["", Source() as source, ""]:
            yield source
        case _:
            refuse_marks(
                entry.value, entry.place, "a file must be a whole input, with no more text"
            )


def _entries(step: WorkflowStep, source: Source) -> list[int]:
    outputs = enumerate(step.spec.outputs)
    if found := [at for at, entry in outputs if (entry.name or str(at)) == source.name]:
        return found
    raise BadInput(f"{source.place}: a profile has replaced the outputs of the {source.maker}.")


def listed_outputs(planned: PlannedStep, source: Source) -> list[tuple[int, str]] | None:
    """List the jobs and paths of a step's output, or return None if they are not known yet."""
    entries, jobs, written = _entries(planned.step, source), planned.jobs, planned.step.spec
    if not planned.has_items:  # A job that reads this path is omitted too.
        return [(0, rough_shape(written.outputs[at].path, written)) for at in entries]
    if planned.spec.late or not jobs:
        return None
    live = [at for at in planned.positions if not planned.is_omitted(at)] or planned.positions
    return [
        (position, path)
        for at in entries
        for position in live
        for path in jobs.files.outputs[at].texts(jobs.named(position), jobs.items.chunk(position))
    ]


def _has_all_outputs(planned: PlannedStep) -> bool:
    return not planned.has_items or planned.spec.outputs == planned.step.spec.outputs


class StepFiles:
    """Lists the outputs of the steps that the script wrote, before the whole batch is planned."""

    def __init__(self, workflow: Workflow, problems: Problems) -> None:
        """`workflow` has only those steps."""
        self._workflow = workflow
        self._problems = problems
        self._paths: dict[Source, list[str]] = {}

    @cached_property
    def _layout(self) -> Layout:
        return lay_out(self._workflow, None, ())

    def _planned(self, name: str) -> PlannedStep:
        """Return a step with its jobs. Other steps' problems are left to the full plan."""
        planned = self._layout.steps.get(name)
        if not (planned and planned.jobs and _has_all_outputs(planned)):
            self._problems.extend(self._layout.problems)
            self._problems.raise_any()
        assert planned
        return planned

    def _maker(self, source: Source) -> PlannedStep:
        assert source.maker
        return self._planned(source.maker.name)

    def paths(self, source: Source) -> list[str]:
        if source not in self._paths:
            if (listed := listed_outputs(self._maker(source), source)) is None:
                raise BadInput(
                    f"{source.place}: the outputs of this step are not known until other steps "
                    "have run, so a job cannot name them. Make them the inputs of a step instead."
                )
            self._paths[source] = [path for _, path in listed]
        return self._paths[source]

    def fill_in_inputs(
        self, step: WorkflowStep, graph: Graph, declared: Callable[[Source], list[str]]
    ) -> None:
        """Replace the file objects among a step's inputs with their paths."""
        spec, entries = step.spec, list[tuple[FileEntry, Place]]()
        params, lists = dict(spec.params), list(spec.lists)

        named: set[Source] = set()
        fellows: dict[Source, tuple[FileEntry, Place]] = {}

        def exactly(paths: list[str]) -> str:
            # The value of a parameter is never taken for a pattern or a placeholder.
            name = f"_file_{len(params)}"
            params[name] = word_lists.joined(paths) if len(paths) > 1 else paths[0]
            lists.extend([name] if len(paths) > 1 else [])
            return f"{{{name}}}"

        for entry, place in zip(spec.inputs, step.input_places, strict=True):
            if not entry.path.startswith(MARK):
                entries.append((entry, place))
                continue
            source = graph.split(entry.path, place)[1]
            assert isinstance(source, Source)
            texts = self._as_templates(source, step, place) or [exactly(declared(source))]
            entries += ((replace(entry, path=text), place) for text in texts)
            named.add(source)
            fellows |= dict.fromkeys(source.together() if source.root else (), (entry, place))
        for source in (each for each in fellows if each not in named):
            entry, place = fellows[source]
            side = FileEntry(exactly(declared(source)), implied=True, stage=entry.stage)
            side = replace(side, optional=entry.may_be_absent, partial=entry.partial)
            entries.append((side, place))
        inputs = tuple(entry for entry, _ in entries)
        step.spec = replace(spec, inputs=inputs, params=params, lists=tuple(sorted(lists)))
        step.input_places = [place for _, place in entries]

    def _as_templates(self, source: Source, reader: WorkflowStep, place: Place) -> list[str] | None:
        """Return an output as templates or patterns, unless the reader needs all its paths."""
        if not source.maker or source.maker.name not in self._written:
            return None
        maker = self._maker(source)
        written = maker.step.spec
        texts = [written.outputs[at].path for at in _entries(maker.step, source)]
        used = {name for text in texts for name in names_in(text)} - written.params.keys()
        jobs = self._planned(reader.spec.name).jobs
        known = {name.partition(".")[0] for name in jobs.items.names} if jobs else set()
        known |= {"i"} if jobs and jobs.items.is_chunked else set()
        if used <= known:
            return texts
        if used & known:
            raise BadInput(
                f"{place}: step {quoted(reader.spec.name)} has only some of the placeholders in "
                f"{quoted(texts[0])}. Write that input as a pattern, with * in place of "
                f"{{{min(used - known)}}}."
            )
        if maker.spec.late or not maker.has_items:
            shapes = maker.shapes() if not any(e.sides for e in written.outputs) else None
            return [
                shapes[at].pattern if shapes else rough_shape(written.outputs[at].path, written)
                for at in _entries(maker.step, source)
            ]
        return None

    @cached_property
    def _written(self) -> set[str]:
        return {step.spec.name for step in self._workflow.steps}
