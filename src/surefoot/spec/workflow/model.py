"""A workflow once it is read: checked in itself, but not yet held against any files."""

from dataclasses import dataclass, field
from typing import NamedTuple

from surefoot.spec.batch import Publish, StepSpec
from surefoot.spec.items import Range
from surefoot.spec.located_tree import Place
from surefoot.spec.settings import GroupLimits
from surefoot.spec.sources import Rows


class Glob(NamedTuple):
    """A source that is read last, since it may match what other steps make."""

    pattern: str
    place: Place


class After(NamedTuple):
    key: str
    target: str
    place: Place


@dataclass(eq=False)
class WorkflowStep:
    spec: StepSpec
    """Its sources are described once they have all been read."""
    place: Place = field(default_factory=Place)
    sources: list[Range | Rows | Glob] = field(default_factory=list)
    run_place: Place = field(default_factory=Place)
    input_places: list[Place] = field(default_factory=list)
    output_places: list[Place] = field(default_factory=list)
    after: list[After] = field(default_factory=list)
    source_files: list[tuple[str, Place]] = field(default_factory=list)
    """The sheet and the file of lines that were read for its items, as they were opened."""
    is_sound: bool = True
    """If not, its problem has been reported, and nothing that follows from that should be."""


@dataclass
class Workflow:
    name: str
    root: str
    steps: list[WorkflowStep]
    place: Place = field(default_factory=Place)
    groups: dict[str, GroupLimits] = field(default_factory=dict)
    publish: Publish = field(default_factory=Publish)
    is_command: bool = False
