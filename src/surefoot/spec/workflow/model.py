"""A workflow that has been read and validated, but not yet resolved against any files."""

from typing import NamedTuple

import msgspec

from surefoot.spec.batch import Publish, StepSpec
from surefoot.spec.items import Range
from surefoot.spec.located_tree import Place
from surefoot.spec.settings import GroupLimits
from surefoot.spec.sources import Rows


class Glob(NamedTuple):
    """A glob source. It is expanded last, because it may match the outputs of other steps."""

    pattern: str
    place: Place


class After(NamedTuple):
    """One dependency that a step declares with `after` or a related key."""

    key: str
    target: str
    place: Place


class WorkflowStep(msgspec.Struct, eq=False):
    """One step of a workflow, with its sources and the locations needed for error messages."""

    spec: StepSpec
    """`spec.sources` is filled in later, when all the sources have been read."""
    place: Place = msgspec.field(default_factory=Place)
    sources: list[Range | Rows | Glob] = []
    run_place: Place = msgspec.field(default_factory=Place)
    conda_place: Place | None = None
    input_places: list[Place] = []
    output_places: list[Place] = []
    after: list[After] = []
    source_files: list[tuple[str, Place]] = []
    """The paths of the sheet and the file of lines that were opened to read the step's items."""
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
