"""What clients ask and what the server answers. `--json` prints these, so fields are only added."""

import msgspec

from surefoot.protocol.resources import Resources
from surefoot.protocol.states import JobState, Miss, NodeState, NoteKind, Reason

VERSION_HEADER = "Surefoot-Version"
"""A server states its version with each refusal. Release 0.1 does not."""


class Counts(msgspec.Struct):
    waiting: int = 0
    ready: int = 0
    running: int = 0
    succeeded: int = 0
    failed: int = 0
    cancelled: int = 0
    skipped: int = 0

    @property
    def unfinished(self) -> int:
        return self.waiting + self.ready + self.running

    @property
    def unsuccessful(self) -> int:
        return self.failed + self.cancelled + self.skipped


class Why(msgspec.Struct):
    reason: Reason
    message: str
    evidence: list[str] = []
    hint: str | None = None


class Cause(msgspec.Struct, kw_only=True):
    """Jobs that did not succeed, all for the same reason."""

    state: JobState
    reason: Reason
    exit_code: int | None
    signal: int | None
    count: int
    message: str
    example: str
    """The first of the jobs. The fields that follow are about it."""
    values: dict[str, str]
    evidence: list[str]
    stderr_end: str


class Notes(msgspec.Struct):
    """Things of one kind that a user should know, though nothing failed."""

    kind: NoteKind
    count: int
    examples: list[str]


class StepStatus(msgspec.Struct, kw_only=True):
    name: str
    command: str
    total: int
    cached: int = 0
    counts: Counts


class Status(msgspec.Struct, kw_only=True):
    id: int
    address: str
    name: str
    project: str
    owner: str
    state: str
    total: int
    cached: int = 0
    publishing: int = 0
    """Jobs that have succeeded, and whose outputs are not yet published."""
    counts: Counts
    submitted_at: float
    ended_at: float | None
    seconds: float
    steps: list[StepStatus]
    obstacles: list[Why] = []
    """What holds the jobs back and will not pass by itself."""
    causes: list[Cause] = []
    notes: list[Notes] = []
    warnings: list[str] = []

    @property
    def is_live(self) -> bool:
        return bool(self.counts.unfinished or self.publishing)


class AttemptView(msgspec.Struct, kw_only=True):
    id: int
    number: int
    node: str
    reason: Reason | None
    exit_code: int | None
    signal: int | None
    workdir: str
    started_at: float | None
    ended_at: float | None
    seconds: float | None
    cpu_seconds: float | None
    peak_memory_bytes: int | None
    peak_memory_is_bound: bool
    memory_bytes: int | None
    dropped_log_bytes: int
    evidence: list[str]


class JobView(msgspec.Struct, kw_only=True):
    id: str
    state: JobState
    reason: Reason | None
    cached: bool = False
    cached_from: str | None = None
    """The job whose result it took."""
    cache_miss: Miss | None = None
    values: dict[str, str]
    cids: dict[str, str] = {}
    """Of its outputs, by their paths, once they are published to IPFS."""
    result: AttemptView | None
    attempts: list[AttemptView]


class JobPage(msgspec.Struct):
    jobs: list[JobView]
    cursor: str | None


class Log(msgspec.Struct):
    """Part of one stream of one attempt."""

    data: bytes = b""
    stop: int = 0
    """The offset to ask for next."""
    size: int = 0
    """How much of the stream is saved so far."""
    missing_bytes: int = 0
    """How much of this part the store could not give. A note stands in its place."""


class LogPiece(msgspec.Struct, kw_only=True):
    job: str
    attempt: int | None
    """None if the job has not run."""
    log: Log
    attempt_ended: bool
    job_ended: bool
    latest_attempt: int | None


class JobOutput(msgspec.Struct, kw_only=True):
    """The start of a job's two streams; `LogPiece`s give the rest."""

    job: str
    attempt: int
    stdout: Log
    stderr: Log
    dropped_bytes: int


class OutputPage(msgspec.Struct):
    status: Status
    outputs: list[JobOutput]
    cursor: str
    more: bool


class HistoryEntry(msgspec.Struct, kw_only=True):
    at: float
    address: str
    event: str
    reason: Reason | None = None
    message: str


class NodeView(msgspec.Struct, kw_only=True):
    id: str
    name: str
    pool: str
    state: NodeState
    reason: Reason | None
    evidence: str | None
    capacity: Resources
    in_use: Resources
    running: int
    labels: dict[str, str] = {}
    started_at: float
    ended_at: float | None
    version: str | None = None
    """Of its agent, once that has linked."""
    has_old_keeper: bool = False


class NodeEvent(msgspec.Struct):
    at: float
    event: str
    message: str
    step: str | None = None
    """Of a node's start-up."""
    exit_code: int | None = None
    output: str | None = None


class Receipt(msgspec.Struct):
    status: Status
    existed: bool
    """The key was already used, or the same work is live, so nothing new was submitted."""
    slots: int | None
    """How many of the last step's jobs fit at once, where that is known."""
    warnings: list[str] = []
    """From planning a registered workflow. Any other submission was planned by its sender."""


class Steer(msgspec.Struct, forbid_unknown_fields=True):
    settings: dict[str, str] = {}


class Steered(msgspec.Struct):
    changed: int
    status: Status
    warnings: list[str] = []


class Audit(msgspec.Struct, kw_only=True):
    ok: bool
    batches: int
    jobs: int
    attempts: int
    problems: list[str]
    repaired: list[str] = []


class ServerStatus(msgspec.Struct, kw_only=True):
    running: bool
    pid: int | None = None
    version: str | None = None
    home: str
    live_batches: int = 0
    running_jobs: int = 0
    trouble: str | None = None
    url: str | None = None
    """Where it listens on the network, if it does."""
    ledger: str | None = None
    standby: bool = False
    exits_when_idle: bool = False


class Refusal(msgspec.Struct):
    error: str
