"""What a server and an agent say to each other over a node's link.

A link delivers in order or breaks. A node's reports are one stream, numbered by position in its
keeper's spool. The server commits that position with the reports, so after any break the agent
resumes exactly where the ledger ends.
"""

from typing import Annotated, Protocol, TypeVar

import msgspec
from msgspec import Meta

from surefoot.protocol.capabilities import FIRST_VERSION
from surefoot.protocol.resources import Resources
from surefoot.protocol.states import Placement, Reason
from surefoot.spec.batch import Context, StepSpec
from surefoot.spec.files import File, OutputPath
from surefoot.spec.settings import Settings

PROTOCOL = 1
"""It rises only if the previous release could not take part at all. Prefer a new capability."""
BEATS_UNTIL_UNREACHABLE = 4
Name = Annotated[str, Meta(pattern=r"\A[A-Za-z0-9_][A-Za-z0-9_.-]{0,99}\Z")]
# Bounded, so that nothing a node says can make a commit fail.
_Count = Annotated[int, Meta(ge=0, le=1 << 53)]
_Seconds = Annotated[float, Meta(ge=0, le=1e11)]


class _Message(msgspec.Struct, array_like=True, gc=False):
    """A tag never changes, and fields are only added, at the end and with defaults."""


class Traits(msgspec.Struct, frozen=True):
    """What decides which steps a node can run, apart from its size."""

    labels: dict[str, str] = {}
    shared: tuple[str, ...] = ()
    """Directories that are the same there as where users submit."""
    runtimes: tuple[str, ...] = ()
    is_local: bool = False
    """Its agent is a part of the server."""
    version: str = FIRST_VERSION
    """Of its agent."""
    capabilities: tuple[str, ...] = ()
    has_old_keeper: bool = False
    """Its keeper was started by an earlier version, and has outlived an upgrade."""


class Hello(_Message, tag="Hello"):
    """Opens every link."""

    node: Name
    name: Name
    pool: Name
    capacity: Resources
    work_directory: str = ""
    """Each attempt that has a directory of its own has it here, named for its id."""
    traits: Traits = Traits()
    age_seconds: _Seconds = 0.0
    """Of its agent."""

    def __post_init__(self) -> None:
        if not all(0 <= amount <= 1 << 53 for amount in self.capacity.amounts()):
            raise ValueError("its capacity is out of range")


class Started(_Message, tag="Started"):
    attempt: int
    at: _Seconds


class Output(_Message, tag="Output"):
    attempt: int
    stream: _Count
    offset: _Count
    data: bytes


class Ended(_Message, tag="Ended"):
    """Sent only once every process of the attempt is gone."""

    attempt: int
    reason: Reason
    exit_code: _Count | None = None
    signal: _Count | None = None
    seconds: _Seconds | None = None
    cpu_seconds: _Seconds | None = None
    peak_memory_bytes: _Count | None = None
    peak_memory_is_bound: bool = False
    has_output: bool = True
    dropped_bytes: _Count = 0
    evidence: str | None = None
    cut_short: tuple[str, ...] = ()
    """Some files that its leftover processes had open for writing when they were killed."""
    left_in_scratch: tuple[str, ...] = ()
    """Some paths that its batch has left in the node's scratch directory."""


class Traced(_Message, tag="Traced"):
    """All of its CPU and memory so far, as the keeper packs them."""

    attempt: int
    trace: Annotated[bytes, Meta(max_length=256)]


class Released(_Message, tag="Released"):
    """The attempt never ran and never will."""

    attempt: int


class AttemptInventory(_Message, tag="Holding"):
    """Every attempt that the node holds at this point of the stream, as one `Welcome` asked."""

    token: int
    attempts: list[int]


Event = Started | Output | Traced | Ended | Released | AttemptInventory


class Report(_Message, tag="Report"):
    start: _Count
    end: _Count
    events: list[Event]


class Finished(_Message, tag="Finished"):
    """The end of an attempt that declares files, sent once its outputs are synced in the store.

    That can take long, so it stands outside the numbered stream. It is sent on every link until a
    `FinishedAck` answers it.
    """

    ended: Ended
    files: list[File] = []
    left_behind: list[str] = []
    checkpoint: list[File] = []
    stored_after: int = 0
    """From the last `StoreAgain`."""


class Storing(_Message, tag="Storing"):
    """An attempt's processes are gone, so its slot is free, but its outputs are slow to store."""

    attempt: int


class Saved(_Message, tag="Saved"):
    """A running attempt's checkpoint is in the store. It is sent until it is `CheckpointAck`."""

    attempt: int
    number: int
    files: list[File]


class LookupResult(_Message, tag="Found"):
    """Answers a `Find` or a `SnapshotOutputs`."""

    question: int
    files: list[File] = []
    error: str | None = None


class Cached(_Message, tag="Cached"):
    """Large objects that have come into the node's cache, and that have left it."""

    added: list[str]
    dropped: list[str]


class Beat(_Message, tag="Beat"):
    """Says only that the agent is there. It depends on no job, figure or disk."""


class Leaving(_Message, tag="Leaving"):
    """The agent has been told to stop, and takes no more work."""


class StagingAborted(_Message, tag="Unstaged"):
    """The attempt never reached the keeper: it was stopped, or these inputs are damaged."""

    attempt: int
    damaged: list[File] = []


class NoRoom(_Message, tag="NoRoom"):
    """The attempt never reached the keeper, because its inputs do not fit on the node's disk."""

    attempt: int
    needed_bytes: _Count
    free_bytes: _Count


class FreeSpace(_Message, tag="FreeSpace"):
    """How much room the node now has for inputs. It is sent only after a `NoRoom` on this link."""

    free_bytes: _Count


class Outcome(msgspec.Struct, array_like=True, gc=False):
    """What there is to say of one publication, if anything."""

    id: int
    written: list[str] = []
    moved_aside: list[tuple[str, str]] = []
    damaged: list[File] = []
    error: str | None = None
    cids: dict[str, Annotated[str, Meta(pattern=r"\A\w{1,250}\Z")]] = {}
    etags: dict[str, str] = {}
    """In a bucket, the ETag of each object that now holds an output, by its path."""


class Published(_Message, tag="Published"):
    """Answers a whole `PublishOrder`."""

    outcomes: list[Outcome]
    batch: int


class Impaired(_Message, tag="Impaired"):
    """Why the node is starting fewer jobs than it has room for, or None once it is over."""

    cause: str | None


class Health(_Message, tag="Health"):
    """What is wrong with a pool's node, or None once nothing is. It is sent again on every link."""

    reason: Reason | None
    evidence: str = ""
    output: bytes = b""


class KeeperExited(_Message, tag="Gone"):
    """The keeper has ended, its processes are dead, and its whole spool has been reported."""

    reason: Reason
    evidence: str
    spool_is_whole: bool
    """If so, an attempt with no reported start never ran."""


class Welcome(_Message, tag="Welcome"):
    position: int
    token: int
    epoch: int = 0
    beat_seconds: float = 0.0
    """How often the agent beats. 0 means never."""


class StepDefinition(_Message, tag="Plan"):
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
    checkpoint: str | None = None
    restored: list[File] = []
    image_digest: str | None = None
    replaces: bool = False
    """The store may hold damaged copies of its outputs, so they are sent even if it has them."""
    placements: dict[str, Placement] = {}
    """By path. An input that is not listed is copied."""
    absent: list[str] = []
    """Optional inputs with absolute paths, which did not exist when the key was worked out."""


class Start(_Message, tag="Start"):
    attempt: int
    step: int
    job_number: int
    attempt_number: int
    values: list[str]
    demand: Resources
    files: JobFiles | None = None
    secrets: dict[str, bytes] | None = None
    refusal: str | None = None
    """Why it cannot be run. It fails on its node, so that it has an attempt like any other."""


class Stop(_Message, tag="Stop"):
    """Release the attempt if it has not started. If it has, kill it, unless `reason` is None."""

    attempt: int
    reason: Reason | None


class FinishedAck(_Message, tag="Discard"):
    """The ledger has heard this attempt's `Finished`."""

    attempt: int


class StoreAgain(_Message, tag="StoreAgain"):
    """In place of a `FinishedAck`: `gc` may have deleted an output just as it was being stored."""

    attempt: int
    after: int


class Sweep(_Message, tag="Sweep"):
    """Remove the directories that attempts and batches before these have left."""

    attempt: int
    batch: int


class CheckpointAck(_Message, tag="Noted"):
    attempt: int
    number: int
    is_accepted: bool


class Find(_Message, tag="Find"):
    """Say what a URL, an absolute path or an image now holds."""

    question: int
    target: str
    is_image: bool
    variables: dict[str, str]
    is_foreign: bool


class SnapshotOutputs(_Message, tag="Peek"):
    """Put into the store what a running or failed attempt has written of its outputs."""

    question: int
    attempt: int
    outputs: list[OutputPath]


class Publication(msgspec.Struct, array_like=True, gc=False):
    id: int
    root: str
    outputs: list[str]
    files: list[File]
    earlier: list[File]
    """What was last published at these outputs. Any other file there is the user's."""
    batch: int
    is_link: bool = False
    umask: int = 0o022
    dropped: dict[str, bool] = {}
    """The digests that `gc` has taken, each with True if the project can do without it."""
    is_marked: bool = False
    """A step reads these outputs in one directory with the user's files, so they get marks."""
    is_to_project: bool = False
    """The root is the project, so it is not made again if it has gone."""

    def may_lack(self, file: File) -> bool:
        return self.dropped.get(file.digest, False)


class PublishOrder(_Message, tag="Publish"):
    """Safe to repeat. A batch has one unanswered at a time, so its latest commit wins."""

    publications: list[Publication]
    batch: int
    variables: dict[str, str] = {}
    """The submitter's keys, if it goes to a bucket."""
    is_foreign: bool = False


class Forget(_Message, tag="Forget"):
    step: int


class Close(_Message, tag="Close"):
    """The node holds nothing and will be given nothing: its keeper may exit."""


Order = (
    StepDefinition
    | Start
    | Stop
    | FinishedAck
    | StoreAgain
    | Sweep
    | CheckpointAck
    | Find
    | SnapshotOutputs
    | PublishOrder
    | Forget
    | Close
)


class Orders(_Message, tag="Orders"):
    """Follows a commit, and acknowledges the reports up to `position`."""

    position: int
    orders: list[Order]
    epoch: int = 0


class NodeRemoved(_Message, tag="Farewell"):
    """The ledger has ended this node. Nothing more that it says will be heard."""

    epoch: int = 0


FromAgent = (
    Hello
    | Report
    | Finished
    | Storing
    | StagingAborted
    | NoRoom
    | FreeSpace
    | Saved
    | LookupResult
    | Published
    | Cached
    | Impaired
    | Health
    | Beat
    | Leaving
    | KeeperExited
)
FromServer = Welcome | Orders | NodeRemoved
_Sent = TypeVar("_Sent", contravariant=True)
_Received = TypeVar("_Received", covariant=True)


class Link(Protocol[_Sent, _Received]):
    def send(self, message: _Sent) -> None: ...

    async def receive(self) -> _Received | None:
        """Return None once the link is broken."""

    def close(self) -> None: ...
