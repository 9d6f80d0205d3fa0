"""Hold a step while it is being planned, and run the checks that involve no other step."""

from collections.abc import Iterator, Sequence

import msgspec
from msgspec.structs import replace

from surefoot.errors import BadInput
from surefoot.spec import word_lists
from surefoot.spec.batch import Jobs, StepSpec
from surefoot.spec.batch_checks import check_command, check_items_with_files, check_value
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
from surefoot.spec.formulas import ATTEMPT
from surefoot.spec.graph.patterns import OutputPattern, output_shapes
from surefoot.spec.items import RESOURCE_NAMES, Items, Range, Table, names_of
from surefoot.spec.late_sources import LateItems, LateSource
from surefoot.spec.located_tree import Place, Problems
from surefoot.spec.placeholders import as_pattern, names_in, possible_columns, renamed
from surefoot.spec.sources import Rows
from surefoot.spec.text import quoted
from surefoot.spec.workflow.model import Glob, TableFile, WorkflowStep

_CPUS_COLUMN = "sheet.cpus"


class PlannedStep(msgspec.Struct, eq=False):
    """One step and all that planning has found for it: its jobs, inputs, outputs and edges."""

    step: WorkflowStep
    rank: int
    spec: StepSpec
    is_existing: bool = False
    """Whether the step is already in the batch that this submission joins."""
    sources: list[Range | Rows | Glob | TableFile] = []
    """The step's sources. Each is replaced by its rows when those have been read."""
    tables: dict[int, Rows] = {}
    scopes: list[list[str]] = []
    """The rows that describe a dynamic step's placeholders."""
    has_items: bool = True
    """False for an omitted step that has one job in place of its items."""
    omitted: set[int] = set()
    """The jobs that are known to be omitted, in a step that is not omitted as a whole."""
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
    warnings: list[str] = []

    @property
    def name(self) -> str:
        return self.spec.name

    @property
    def subject(self) -> str:
        if self.step.job_places:
            return f"job {quoted(self.name)}"
        return f"step {quoted(self.name)}" if self.step.place.file else "the command"

    @property
    def open_sources(self) -> list[Glob | TableFile]:
        return [source for source in self.sources if isinstance(source, Glob | TableFile)]

    @property
    def reads_its_item(self) -> bool:
        return any(
            entry.path.rstrip("/") == "{path}" and entry.choice is None
            for entry in self.step.spec.inputs
        )

    @property
    def reads_made_table(self) -> bool:
        return bool(self.spec.late and self.spec.late.table)

    @property
    def positions(self) -> range:
        return range(self.jobs.items.total) if self.jobs and not self.spec.is_dynamic else EVERY

    def is_omitted(self, position: int) -> bool:
        return self.spec.omitted is not None or position in self.omitted

    def live_rows(self, source: int) -> Sequence[int]:
        """List the rows of a table that some job uses which is not known to be omitted."""
        if self.spec.omitted:
            return ()
        if not self.omitted or not self.jobs:
            return range(len(self.tables[source].rows))
        items = self.jobs.items
        live = (at for at in range(items.total) if at not in self.omitted)
        return sorted({items.index(position, source) for position in live})

    def pages(self) -> dict[int, list[list[str]]]:
        """Return the rows to store for each source."""
        late = {self.spec.late.source: self.scopes} if self.spec.late else {}
        return {source: table.rows for source, table in self.tables.items()} | late

    def late_columns(self, source: Glob | TableFile) -> tuple[str, ...]:
        """Name the values that a source will give, before it can be read."""
        if isinstance(source, Glob):
            return ("path",)
        if (sheet := source.query.sheet) is None:
            return ("line",)
        taken = {*self.step.spec.params, *source.query.joins}
        for other in (each for each in self.sources if each is not source):
            if isinstance(other, Range | Rows):
                taken.update(other.columns if isinstance(other, Rows) else names_of([other]))
            elif isinstance(other, Glob) or other.query.sheet is None:
                taken.update(self.late_columns(other))
        if self.step.spec.formulas():
            from surefoot.spec.expressions.operations import CONSTANTS

            in_braces = {name for text in self.step.spec.texts() for name in names_in(text)}
            taken |= {ATTEMPT, *CONSTANTS} - in_braces
        return tuple(possible_columns((*source.query.wanted, *sheet.by), taken))

    @property
    def usual_need(self) -> Need:
        return Need.END if self.spec.always else Need.SUCCESS

    def producers(self) -> list[str]:
        return [edge.producer for edge in self.edges.edges()]

    def user_files(self) -> Iterator[File]:
        references = (each for found in self.bound.values() for each in found)
        return (file for each in references if isinstance(each, UserInput) for file in each.files)

    def shapes(self) -> list[OutputPattern]:
        """Return patterns for the outputs of all the step's jobs."""
        written, late = self.step.spec, self.spec.late
        globs = [source.pattern for source in self.step.sources if isinstance(source, Glob)]
        glob = late.pattern if late and not late.table else next(iter(globs), None)
        if self.spec.outputs == written.outputs and self.step.is_valid:
            try:
                shapes = output_shapes(self.spec.file_templates(), written.params, glob)
                return [OutputPattern(self.name, shape) for shape in shapes]
            except BadInput:
                pass  # The problem is reported when the outputs are listed.
        return [OutputPattern(self.name, rough_shape(e.path, written)) for e in written.outputs]

    def job_name(self, position: int) -> str:
        items = self.jobs.items if self.jobs else None
        return f"{self.name}/{items.number(position)}" if items and items.total > 1 else self.name

    def origin(self, position: int, template: PathTemplate | None = None) -> str:
        """Return a sentence for an error message, which names the row that gave a job a value."""
        assert self.jobs
        if self.step.job_places:
            return f" The job comes from {self.step.job_places[position]}."
        used = {each.name for each in template.fields} if template else set(self.jobs.items.names)
        for at, table in self.tables.items():
            if table.unit in ("row", "line") and not used.isdisjoint(table.columns):
                return f" It comes from {table.row_place(self.jobs.items.index(position, at))}."
        return "" if template else f" The job is {self.job_name(position)}."


def rough_shape(path: str, spec: StepSpec) -> str:
    """Return a pattern for a path without parsing it, for a step whose names may not be known."""
    try:
        return as_pattern(path, {n: v for n, v in spec.params.items() if n not in spec.lists})
    except BadInput:
        return as_pattern(path, {})


def describe_sources(planned: PlannedStep, problems: Problems) -> None:
    """Put a step's item sources and its valid inputs and outputs in its spec."""
    step = planned.step
    spec, lists = step.spec, set(step.spec.lists)
    sources: list[Range | Table] = []
    planned.tables = {}
    for at, source in enumerate(planned.sources):
        if isinstance(source, Rows):
            spec, source = _with_cpus_from_sheet(spec, source)
            planned.tables[at] = table = _without_clashes(source, planned.sources, spec)
            sources.append(Table(table.columns, len(table.rows)))
            lists.update(name for name in table.lists if name in table.columns)
        elif isinstance(source, Range):
            sources.append(source)
        else:
            sources.append(Table(columns := planned.late_columns(source), 1))
            if isinstance(source, TableFile):
                lists.update(filter(source.query.may_be_list, columns))
    spec = replace(spec, sources=tuple(sources), lists=tuple(sorted(lists)))
    planned.input_places, planned.output_places = [], []

    def usable(is_output: bool) -> Iterator[FileEntry]:
        entries = spec.outputs if is_output else spec.inputs
        places = step.output_places if is_output else step.input_places
        for entry, place in zip(entries, places, strict=True):
            with problems.at(place, planned.subject):
                template = PathTemplate(entry, spec.path_placeholders(), is_output)
                if is_output or not template.is_blank(spec.params):
                    template.shape(spec.params)
                (planned.output_places if is_output else planned.input_places).append(place)
                yield entry

    planned.spec = replace(spec, inputs=tuple(usable(False)), outputs=tuple(usable(True)))


def _with_cpus_from_sheet(spec: StepSpec, source: Rows) -> tuple[StepSpec, Rows]:
    """Let `cpus: "{cpus}"` read a column of that name. Elsewhere `{cpus}` is the job's CPUs."""
    rule = spec.resources.get("cpus")
    if "cpus" not in source.columns or not isinstance(rule, str) or "cpus" not in names_in(rule):
        return spec, source
    columns = tuple(_CPUS_COLUMN if name == "cpus" else name for name in source.columns)
    resources = spec.resources | {"cpus": renamed(rule, {"cpus": _CPUS_COLUMN})}
    return replace(spec, resources=resources), replace(source, columns=columns)


def _without_clashes(source: Rows, sources: Sequence[object], spec: StepSpec) -> Rows:
    """Drop a sheet's columns whose names are already taken, unless the step uses those names.

    A sheet may well have a column such as `cpus`. That is an error only if the step uses the name.
    """
    if source.unit != "row":
        return source
    chunks = [each for each in sources if isinstance(each, Range) and each.chunk]
    taken = {*names_of(chunks), *spec.params, *RESOURCE_NAMES, "inputs", "outputs"}
    used = [*map(names_in, spec.texts()), *(each.expression.names for each in spec.formulas())]
    clashing = taken.intersection(source.columns).difference(*used)
    kept = [at for at, name in enumerate(source.columns) if name not in clashing]
    if not clashing or not kept:
        return source
    rows = [[row[at] for at in kept] for row in source.rows]
    return replace(source, columns=tuple(source.columns[at] for at in kept), rows=rows)


def list_jobs(planned: PlannedStep, late: LateSource | None, problems: Problems) -> None:
    planned.spec = spec = replace(planned.spec, late=late)
    pages = planned.pages()

    def read_row(source: int, row: int) -> list[str]:
        return pages[source][row]

    with problems.at(planned.step.place, planned.subject):
        items = LateItems(spec.sources, spec.zipped, late, read_row) if late else spec.items()
        if spec.has_files or (spec.has_file_checks and not spec.omitted):
            check_items_with_files(items.total * max([1, *(_chunk(each) for each in spec.sources)]))
        planned.jobs = Jobs(spec, items, read_row)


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
        for at, table in planned.tables.items():
            _check_table(table, command, planned.live_rows(at))
        if planned.jobs and not spec.late and not planned.is_omitted(0):
            # A range's values all have the same form, so checking one job is enough.
            lists = dict.fromkeys(list_names(spec.inputs, spec.outputs), ("0",))
            command.shown(planned.jobs.named(0) | dict.fromkeys(spec.returns, "0"), lists)
        planned.command = command


def _check_table(table: Rows, command: CommandTemplate, live_rows: Sequence[int]) -> None:
    for column, name in enumerate(table.columns):
        fields = [each for each in command.fields if each.name == name]
        if not fields:
            continue
        special = [each for each in fields if each.format or each.arithmetic or each.is_list]
        for at in live_rows:
            value = table.rows[at][column]
            try:
                for word in word_lists.split(value) if name in table.lists else [value]:
                    check_value(word, "the value")
                for each in special:
                    if each.is_list:
                        each.words({name: value}, {})
                    else:
                        each.text({name: value})
            except BadInput as error:
                raise type(error)(f"{table.place(at, column)}: {error}") from None
