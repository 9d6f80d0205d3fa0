"""A workflow that has been read and validated, but not yet resolved against any files."""

from typing import NamedTuple

import msgspec

from surefoot.spec.batch import Publish, StepSpec
from surefoot.spec.calls import CallPage
from surefoot.spec.items import Range
from surefoot.spec.located_tree import Place
from surefoot.spec.notify import Notify
from surefoot.spec.settings import GroupLimits
from surefoot.spec.sources import Rows
from surefoot.spec.table_queries import TableQuery


class Glob(NamedTuple):
    """A glob source. It is expanded last, because it may match the outputs of other steps."""

    pattern: str
    place: Place
    template: str | None = None
    """The glob as written, if it uses other sources. `pattern` then has wildcards for those."""


class TableFile(NamedTuple):
    """A sheet or a list that is not read yet, because a step may make it or items choose it."""

    pattern: str
    place: Place
    template: str | None
    path: str
    query: TableQuery
    texts: tuple[str, ...]

    def read(self, step: "WorkflowStep", path: str) -> Rows:
        others = (join.rows.path for join in self.query.joins.values() if join.rows.path)
        step.source_files += ((each, self.place) for each in (path, *others))
        return self.query.read(path, self.texts)


class After(NamedTuple):
    """One dependency that a step declares with `after` or a related key."""

    key: str
    target: str
    place: Place


class JobEdge(NamedTuple):
    """One job of a step waits for one job of the step `producer`, or for all of them."""

    position: int
    producer: str
    producer_position: int | None


class WorkflowStep(msgspec.Struct, eq=False):
    """One step of a workflow, with its sources and the locations needed for error messages."""

    spec: StepSpec
    """`spec.sources` is filled in later, when all the sources have been read."""
    place: Place = msgspec.field(default_factory=Place)
    sources: list[Range | Rows | Glob | TableFile] = []
    run_place: Place = msgspec.field(default_factory=Place)
    conda_place: Place | None = None
    input_places: list[Place] = []
    output_places: list[Place] = []
    when_places: list[Place] = []
    resource_places: dict[str, Place] = {}
    after: list[After] = []
    job_edges: list[JobEdge] = []
    calls: list[CallPage] = []
    uploads: dict[str, bytes] = {}
    """The local path of each large pickle of the calls, by its digest."""
    job_places: list[Place] = []
    """Where each job was made, if a script made the jobs one by one."""
    reads_file_objects: bool = False
    """Whether the jobs read `File` objects, and so each needs a directory of its own."""
    path_places: dict[str, Place] = {}
    """Where such a script named each of the user's files."""
    source_files: list[tuple[str, Place]] = []
    """The paths of the sheet and the file of lines that were opened to read the step's items."""
    used_names: set[str] = set()
    """The names in the step's templates and expressions, other than parameters."""
    has_items: bool = True
    """False for an omitted step whose sources could not be read."""
    is_valid: bool = True
    """False if the step has a reported problem. Errors that follow from it are not reported."""


class Workflow(msgspec.Struct):
    """A workflow's steps and batch-wide options, ready to be planned into a submission."""

    name: str
    root: str
    steps: list[WorkflowStep]
    place: Place = msgspec.field(default_factory=Place)
    groups: dict[str, GroupLimits] = {}
    publish: Publish = msgspec.field(default_factory=Publish)
    is_command: bool = False
    aliases: dict[str, str] = {}
    """The folders outside the project that jobs see under a relative name, by that name."""
    file: str | None = None
    """The path of the workflow file, if there is one."""
    module_files: list[str] = []
    notify: Notify | None = None
