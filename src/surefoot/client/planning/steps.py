"""Hold a step while it is being planned, and run the checks that involve no other step."""

import re
from collections.abc import Iterator

import msgspec
from msgspec.structs import replace

from surefoot.errors import BadInput
from surefoot.spec.batch import (
    DynamicGlob,
    Jobs,
    StepSpec,
    check_command,
    check_items_with_files,
    check_value,
)
from surefoot.spec.commands import CommandTemplate
from surefoot.spec.edges import EVERY, EdgeBuilder, Need
from surefoot.spec.files import (
    File,
    FileEntry,
    InputRequest,
    OutputPath,
    PathTemplate,
    Reference,
    UserInput,
    list_names,
)
from surefoot.spec.graph.binding import OutputPattern, shapes_of
from surefoot.spec.items import RESOURCE_NAMES, Items, Range, Table, names_of
from surefoot.spec.located_tree import Place, Problems
from surefoot.spec.placeholders import names_in
from surefoot.spec.sources import Rows
from surefoot.spec.text import quoted
from surefoot.spec.workflow.model import Glob, WorkflowStep


class PlannedStep(msgspec.Struct, eq=False):
    """One step and all that planning has found for it: its jobs, inputs, outputs and edges."""

    step: WorkflowStep
    rank: int
    spec: StepSpec
    is_existing: bool = False
    """Whether the step is already in the batch that this submission joins."""
    tables: dict[int, Rows] = {}
    jobs: Jobs | None = None
    """None until the step's items are known, or if they cannot be listed."""
    command: CommandTemplate | None = None
    input_places: list[Place] = []
    output_places: list[Place] = []
    edges: EdgeBuilder = msgspec.field(default_factory=EdgeBuilder)
    may_need: set[str] = set()
    """The steps that a dynamic step may depend on once it has its jobs."""
    bound: dict[InputRequest, list[Reference]] = {}
    declared: list[tuple[int, OutputPath]] = []

    @property
    def name(self) -> str:
        return self.spec.name

    @property
    def subject(self) -> str:
        return f"step {quoted(self.name)}" if self.step.place.file else "the command"

    @property
    def glob(self) -> Glob | None:
        return next((source for source in self.step.sources if isinstance(source, Glob)), None)

    @property
    def positions(self) -> range:
        return range(self.jobs.items.total) if self.jobs and not self.spec.is_unexpanded else EVERY

    @property
    def usual_need(self) -> Need:
        return Need.END if self.spec.always else Need.SUCCESS

    def producers(self) -> list[str]:
        return [edge.producer for edge in self.edges.edges()]

    def user_files(self) -> Iterator[File]:
        references = (each for found in self.bound.values() for each in found)
        return (file for each in references if isinstance(each, UserInput) for file in each.files)

    def shapes(self) -> list[OutputPattern]:
        late, glob = self.spec.late, self.glob
        if self.spec.outputs == self.step.spec.outputs and self.step.is_valid:
            try:
                return shapes_of(self.spec, late.pattern if late else glob and glob.pattern)
            except BadInput:
                pass  # The problem is reported when the outputs are listed.
        return [
            OutputPattern(self.name, rough_shape(entry.path)) for entry in self.step.spec.outputs
        ]

    def job_name(self, position: int) -> str:
        items = self.jobs.items if self.jobs else None
        return f"{self.name}/{items.number(position)}" if items and items.total > 1 else self.name

    def origin(self, position: int, template: PathTemplate) -> str:
        """Return a sentence for an error message, which names the row that gave a job its path."""
        assert self.jobs
        used = {each.name for each in template.fields}
        for at, table in self.tables.items():
            if table.unit in ("row", "line") and not used.isdisjoint(table.columns):
                number = table.numbers[self.jobs.items.index(position, at)]
                return f" It comes from {table.origin}, {table.unit} {number}."
        return ""


def rough_shape(path: str) -> str:
    return re.sub(r"(\{[^{}]*\})+", "*", path)


def texts_of(spec: StepSpec) -> Iterator[str]:
    """Yield every text in a step that may contain placeholders."""
    yield from (spec.run,) if isinstance(spec.run, str) else spec.run or ()
    yield from (*spec.env.values(), spec.setup or "", spec.checkpoint or "")
    yield from (entry.path for entry in (*spec.inputs, *spec.outputs))


def describe_sources(planned: PlannedStep, matches: Rows | None, problems: Problems) -> None:
    """Put a step's item sources and its valid inputs and outputs in its spec.

    Without `matches`, a glob gets one placeholder row.
    """
    step = planned.step
    stand_in = Rows(("path",), [[""]], "", "match", [1])
    read = [(matches or stand_in) if isinstance(each, Glob) else each for each in step.sources]
    read = [_without_clashes(each, read, step.spec) for each in read]
    planned.tables = {
        at: e for at, e in enumerate(read) if isinstance(e, Rows) and e is not stand_in
    }
    sources = tuple(Table(e.columns, len(e.rows)) if isinstance(e, Rows) else e for e in read)
    spec = replace(step.spec, sources=sources)
    planned.input_places, planned.output_places = [], []

    def usable(is_output: bool) -> Iterator[FileEntry]:
        entries = spec.outputs if is_output else spec.inputs
        places = step.output_places if is_output else step.input_places
        for entry, place in zip(entries, places, strict=True):
            with problems.at(place, planned.subject):
                template = PathTemplate(entry, spec.path_placeholders(), is_output)
                template.shape(spec.params)
                (planned.output_places if is_output else planned.input_places).append(place)
                yield entry

    planned.spec = replace(spec, inputs=tuple(usable(False)), outputs=tuple(usable(True)))


def _without_clashes(
    source: Range | Rows, read: list[Range | Rows], spec: StepSpec
) -> Range | Rows:
    """Drop a sheet's columns whose names are already taken, unless the step uses those names.

    A sheet may well have a column such as `cpus`. That is an error only if the step uses the name.
    """
    if not isinstance(source, Rows) or source.unit != "row":
        return source
    chunks = [each for each in read if isinstance(each, Range) and each.chunk]
    taken = {*names_of(chunks), *spec.params, *RESOURCE_NAMES, "inputs", "outputs"}
    clashing = taken.intersection(source.columns).difference(*map(names_in, texts_of(spec)))
    kept = [at for at, name in enumerate(source.columns) if name not in clashing]
    if not clashing or not kept:
        return source
    rows = [[row[at] for at in kept] for row in source.rows]
    columns = tuple(source.columns[at] for at in kept)
    return Rows(columns, rows, source.origin, source.unit, source.numbers)


def list_jobs(planned: PlannedStep, late: DynamicGlob | None, problems: Problems) -> None:
    tables, spec = planned.tables, replace(planned.spec, late=late)
    planned.spec = spec
    with problems.at(planned.step.place, planned.subject):
        Items(spec.sources, spec.zipped and not late)
        items = spec.items()
        if spec.has_files:
            check_items_with_files(items.total * max([1, *(_chunk(each) for each in spec.sources)]))
        planned.jobs = Jobs(spec, items, lambda source, row: tables[source].rows[row])


def _chunk(source: Range | Table) -> int:
    if isinstance(source, Range) and source.chunk:
        return len(Items([source]).numbers(0) or ())
    return 1


def check_values(planned: PlannedStep, problems: Problems) -> None:
    """Check a step's command, and that every value is valid where the command uses it."""
    files = {"inputs": planned.step.spec.inputs, "outputs": planned.step.spec.outputs}
    spec = replace(planned.spec, **files)
    with problems.at(planned.step.run_place, planned.subject):
        command = check_command(spec)
        for table in planned.tables.values():
            _check_table(table, command)
        if planned.jobs and not spec.late:
            # A range's values all have the same form, so checking one job is enough.
            lists = dict.fromkeys(list_names(spec.inputs, spec.outputs), ("0",))
            command.shown(planned.jobs.named(0), lists)
        planned.command = command


def _check_table(table: Rows, command: CommandTemplate) -> None:
    for column, name in enumerate(table.columns):
        fields = [each for each in command.fields if each.name == name]
        if not fields:
            continue
        numeric = [each for each in fields if each.format or each.arithmetic]
        for at, row in enumerate(table.rows):
            try:
                check_value(row[column], "the value")
                for each in numeric:
                    each.text({name: row[column]})
            except BadInput as error:
                raise type(error)(f"{table.place(at, column)}: {error}") from None
