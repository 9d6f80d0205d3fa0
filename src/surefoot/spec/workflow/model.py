"""A workflow that has been read and validated, but not yet resolved against any files."""

from dataclasses import dataclass, field
from typing import NamedTuple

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


@dataclass(eq=False)
class WorkflowStep:
    """One step of a workflow, with its sources and the locations needed for error messages."""

    spec: StepSpec
    """`spec.sources` is filled in later, when all the sources have been read."""
    place: Place = field(default_factory=Place)
    sources: list[Range | Rows | Glob] = field(default_factory=list)
    run_place: Place = field(default_factory=Place)
    input_places: list[Place] = field(default_factory=list)
    output_places: list[Place] = field(default_factory=list)
    after: list[After] = field(default_factory=list)
    source_files: list[tuple[str, Place]] = field(default_factory=list)
    """The paths of the sheet and the file of lines that were opened to read the step's items."""
    is_valid: bool = True
    """False if the step has a reported problem. Errors that follow from it are not reported."""


@dataclass
class Workflow:
    """A workflow's steps and batch-wide options, ready to be planned into a submission."""

    name: str
    root: str
    steps: list[WorkflowStep]
    place: Place = field(default_factory=Place)
    groups: dict[str, GroupLimits] = field(default_factory=dict)
    publish: Publish = field(default_factory=Publish)
    is_command: bool = False
