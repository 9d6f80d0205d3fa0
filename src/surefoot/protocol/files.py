"""Requests and answers about files. Apart from `views`, so that most commands do not load them."""

from typing import Literal

import msgspec

from surefoot.protocol.states import Miss
from surefoot.protocol.views import AttemptView, Why
from surefoot.spec.batch import StepSpec
from surefoot.spec.files import File, OutputPath


class StepOutline(msgspec.Struct):
    spec: StepSpec
    destination: str
    rows: list[tuple[int, list[list[str]]]]
    """By source, if they were asked for."""
    outputs: list[tuple[int, OutputPath]]


class Outline(msgspec.Struct):
    """What a submission must know of a batch, to join it or to follow it."""

    id: int
    steps: list[StepOutline]
    after: list[int]
    """The batches that it still waits for."""


class Preview(msgspec.Struct, kw_only=True):
    """What a submission would do about one job."""

    job: str
    values: dict[str, str]
    command: str
    env: dict[str, str] = {}
    action: Literal["run", "maybe", "cached", "fail"] = "run"
    """`maybe` depends on what an earlier job makes."""
    cache_miss: Miss | None = None
    why: list[str] = []
    outputs: list[File] = []
    """Of a cached job."""
    dropped: dict[str, bool] = {}


class JobOutputs(msgspec.Struct):
    job: str
    outputs: list[str]
    files: list[File]
    destination: str = ""
    dropped: dict[str, bool] = {}
    """The digests that `gc` has taken, each with True if the project can do without it."""
    is_marked: bool = False
    """Whoever publishes them also marks them as Surefoot's, in the project."""
    taken: int = 0
    """It rises with each result that any job takes, so it says which of two came later."""


class FilesInProject(msgspec.Struct, forbid_unknown_fields=True):
    root: str
    digests: dict[str, str]
    """By path under `root`."""


class OldOutput(msgspec.Struct):
    """A file that holds what Surefoot last published at its path."""

    path: str
    batch: int
    workflow: str | None
    """That batch's name, unless it has been removed."""


class SubmittedInput(msgspec.Struct):
    project: str
    files: list[File]
    """One file, or a directory and what it held."""
    is_whole: bool
    """No outputs lie among them, so any other file there is new."""
    is_read_in_project: bool = False
    """Its step declares no outputs, so its jobs read whatever the project now has at this path."""


class InputsPage(msgspec.Struct):
    inputs: list[SubmittedInput]
    cursor: str | None


class Sharing(msgspec.Struct):
    """What a submission must know of the nodes, to decide what to send and who publishes."""

    is_foreign: bool
    has_remote_nodes: bool
    """Or it may have, since it listens."""
    all_share_project: bool
    some_share_project: bool
    some_share_destination: bool


class Progress(msgspec.Struct):
    """How far an upload has got."""

    is_held: bool
    offset: int


class OutputsPage(msgspec.Struct):
    jobs: list[JobOutputs]
    cursor: str | None


class Provenance(Why, kw_only=True):
    """What made a file."""

    path: str
    digest: str
    job: str
    command: str
    inputs: dict[str, str]
    attempt: AttemptView | None


class DebugContext(msgspec.Struct, kw_only=True):
    """What `debug` needs to show a job as it ran."""

    job: str
    command: str
    environment: dict[str, str]
    prefix: list[str]
    """Put before a command, it runs the step's `setup` first."""
    project: str
    image: str | None
    has_own_workdir: bool = msgspec.field(name="is_private")
    workdir: str | None
    """Its last attempt's directory, which is kept unless that succeeded."""
    inputs: list[File]
    outputs: list[OutputPath]
    files: list[File]
    linked: list[str] = []
    """The inputs that the job did not get a copy of."""
