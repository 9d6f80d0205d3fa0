"""The query and the reply of the preview of a redo."""

import msgspec

from surefoot.protocol.queries import AddressQuery
from surefoot.protocol.retries import InputCheck
from surefoot.protocol.selection import BatchPreview


class RedoQuery(AddressQuery):
    """The query that chooses which of the jobs at an address to redo."""

    numbers: str = ""
    """The numbers that name jobs of one step in their addresses, as a range such as `10-20,35`."""
    jobs: str = ""
    """The addresses of jobs of any of the batch's steps, separated by commas."""
    check_inputs: bool = False
    """Compare the inputs of the jobs' steps with the user's files, for up to ten seconds."""


class RedoneStep(msgspec.Struct, kw_only=True):
    """The jobs of one step that a redo runs again."""

    address: str
    jobs: int
    is_chunked: bool
    has_frames: bool
    """True if `numbers` holds every number of the jobs' ranges, and not the numbers of the jobs."""
    numbers: str
    """A list such as `1-10, 35`. It is empty if there are too many jobs to list."""


class DependentJobs(msgspec.Struct, kw_only=True):
    """The jobs of one step that have started or ended, and depend on the jobs of a redo."""

    address: str
    ended: int
    running: int


class RedoPreview(msgspec.Struct, kw_only=True):
    """What a redo would do."""

    batch: BatchPreview
    """Send this to `/v1/selection/redo` to redo these jobs, and no others."""
    may_steer: bool
    steps: list[RedoneStep]
    dependants: list[DependentJobs]
    left_alone: int
    """How many of the chosen jobs cannot be redone, because they have not succeeded."""
    chunks: list[str]
    """A sentence for each step that runs whole chunks again."""
    consequences: list[str]
    """Sentences about dependent jobs, published files and inputs."""
    inputs: InputCheck = msgspec.field(default_factory=InputCheck)
    """Empty unless the query has `check_inputs`."""
