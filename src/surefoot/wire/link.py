"""What a server and an agent say to each other over a node's link.

A link delivers in order or breaks. A node's reports are one stream, numbered by position in its
keeper's spool. The server commits that position with the reports, so after any break the agent
resumes exactly where the ledger ends.
"""

from typing import Protocol, TypeVar

import msgspec

from surefoot.spec.batch import Context, StepSpec
from surefoot.spec.files import File, OutputPath
from surefoot.spec.settings import Settings
from surefoot.wire.resources import Resources
from surefoot.wire.states import Reason


class _Message(msgspec.Struct, tag=True, array_like=True, gc=False):
    pass


class Hello(_Message):
    """Opens every link."""

    node: str
    name: str
    pool: str
    capacity: Resources
    work_directory: str = ""
    """Each attempt that has a directory of its own has it here, named for its id."""


class Started(_Message):
    attempt: int
    at: float


class Output(_Message):
    attempt: int
    stream: int
    offset: int
    data: bytes


class Ended(_Message):
    """Sent only once every process of the attempt is gone."""

    attempt: int
    reason: Reason
    exit_code: int | None = None
    signal: int | None = None
    seconds: float | None = None
    cpu_seconds: float | None = None
    peak_memory_bytes: int | None = None
    peak_memory_is_bound: bool = False
    has_output: bool = True
    dropped_bytes: int = 0
    evidence: str | None = None


class Released(_Message):
    """The attempt never ran and never will."""

    attempt: int


class Holding(_Message):
    """Every attempt that the node holds at this point of the stream, as one `Welcome` asked."""

    token: int
    attempts: list[int]


Event = Started | Output | Ended | Released | Holding


class Report(_Message):
    start: int
    end: int
    events: list[Event]


class Finished(_Message):
    """The end of an attempt that declares files, sent once its outputs are synced in the store.

    That can take long, so it stands outside the numbered stream. It is sent on every link until a
    `Discard` answers it.
    """

    ended: Ended
    files: list[File] = []
    left_behind: list[str] = []


class Unstaged(_Message):
    """The attempt never reached the keeper: it was stopped, or these inputs are damaged."""

    attempt: int
    damaged: list[File] = []


class Outcome(msgspec.Struct, array_like=True, gc=False):
    """What there is to say of one publication, if anything."""

    id: int
    written: list[str] = []
    moved_aside: list[tuple[str, str]] = []
    damaged: list[File] = []
    error: str | None = None


class Published(_Message):
    """Answers a whole `Publish`."""

    outcomes: list[Outcome]


class Impaired(_Message):
    """Why the node is starting fewer jobs than it has room for, or None once it is over."""

    cause: str | None


class Gone(_Message):
    """The keeper has ended, its processes are dead, and its whole spool has been reported."""

    reason: Reason
    evidence: str
    spool_is_whole: bool
    """If so, an attempt with no reported start never ran."""


class Welcome(_Message):
    position: int
    token: int


class Plan(_Message):
    """What the jobs of a step share. It comes before the first of them, and again if it changes."""

    step: int
    batch: int
    spec: StepSpec
    settings: Settings
    context: Context


class JobFiles(msgspec.Struct, array_like=True, gc=False):
    inputs: list[File]
    outputs: list[OutputPath]
    lists: dict[str, list[str]]
    """The words of `{inputs}` and its like."""


class Start(_Message):
    attempt: int
    step: int
    job_number: int
    attempt_number: int
    values: list[str]
    demand: Resources
    files: JobFiles | None = None


class Stop(_Message):
    """Release the attempt if it has not started. If it has, kill it, unless `reason` is None."""

    attempt: int
    reason: Reason | None


class Discard(_Message):
    """The ledger has heard this attempt's `Finished`."""

    attempt: int


class Publication(msgspec.Struct, array_like=True, gc=False):
    id: int
    root: str
    outputs: list[str]
    files: list[File]
    earlier: list[str]
    """The digests of what was last published there. Any other bytes are the user's."""
    batch: int
    is_link: bool = False
    umask: int = 0o022


class Publish(_Message):
    """Safe to repeat. Only one is unanswered at a time, so the latest commit wins at each path."""

    publications: list[Publication]


class Forget(_Message):
    step: int


class Close(_Message):
    """The node holds nothing and will be given nothing: its keeper may exit."""


Order = Plan | Start | Stop | Discard | Publish | Forget | Close


class Orders(_Message):
    """Follows a commit, and acknowledges the reports up to `position`."""

    position: int
    orders: list[Order]


class Farewell(_Message):
    """The ledger has ended this node. Nothing more that it says will be heard."""


FromAgent = Hello | Report | Finished | Unstaged | Published | Impaired | Gone
FromServer = Welcome | Orders | Farewell
_Sent = TypeVar("_Sent", contravariant=True)
_Received = TypeVar("_Received", covariant=True)


class Link(Protocol[_Sent, _Received]):
    def send(self, message: _Sent) -> None: ...

    async def receive(self) -> _Received | None:
        """Return None once the link is broken."""

    def close(self) -> None: ...
