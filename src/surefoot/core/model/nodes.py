"""A live node as the core holds it, and what decides whether a job may run there."""

from __future__ import annotations

from dataclasses import dataclass, field
from math import inf
from typing import TYPE_CHECKING, NamedTuple

from surefoot.protocol.capabilities import NEEDED_FOR
from surefoot.protocol.link import Traits
from surefoot.protocol.resources import Resources
from surefoot.protocol.states import NodeState, Reason
from surefoot.spec.paths import is_within
from surefoot.spec.pools import LOCAL
from surefoot.spec.units import format_bytes, format_seconds

if TYPE_CHECKING:
    from surefoot.core.model.jobs import Attempt, Step
    from surefoot.core.model.pools import Launch

NO_TIME_LIMIT = 1e12


class Constraints(NamedTuple):
    """What a step asks of a node, apart from room."""

    pool: str | None = None
    labels: tuple[tuple[str, str], ...] = ()
    shared: str | None = None
    runtimes: tuple[str, ...] = ()
    """Any one of them will do."""
    is_off_server: bool = False
    """A remote caller's paths and URLs are never opened by the server, or by its own node."""
    seconds: float = 0.0
    """Its timeout, which must not outlast the node."""
    is_steady: bool = False
    avoid: tuple[str, ...] = ()
    kept: tuple[str, ...] = ()
    """Pools that are kept to other projects."""
    full: tuple[str, ...] = ()
    """Pools in which its project has reached its ceiling."""
    only: tuple[str, ...] | None = None
    """The nodes that hold a limit, once no others can."""
    input_bytes: int = 0
    """Free disk space, for a job that a node has handed back for lack of it."""
    capabilities: tuple[str, ...] = ()
    """What its jobs need of an agent, which an earlier release's may lack."""


@dataclass(slots=True, repr=False)
class Strike:
    """A job that failed on a node since that node's last success, and on no other."""

    step: Step
    position: int
    failures: int = 1
    cured_on: str | None = None


@dataclass(slots=True, eq=False, repr=False)
class Node:
    id: str
    name: str
    pool: str
    capacity: Resources
    started_at: float
    work_directory: str = ""
    traits: Traits = field(default_factory=Traits)
    draining: bool = False
    cached: set[str] = field(default_factory=set)
    state: NodeState = NodeState.UNREACHABLE
    spool_offset: int = 0
    """How much of its stream of reports has been applied."""
    attempts: dict[int, Attempt] = field(default_factory=dict)
    reserved: Resources = field(default_factory=Resources)
    connection_id: int | None = None
    """Names its link, while it has one."""
    closing: bool = False
    silent_seconds: float = 0.0
    cut_off_by: str | None = None
    """What broke its last link."""
    impaired_by: str | None = None
    free_bytes: float = inf
    """Its room for inputs. That is known only once it has handed a job back, and is not saved."""
    reason: Reason | None = None
    """Why it ended or, while it lives, why it is quarantined."""
    evidence: str | None = None
    billed_since: float | None = None
    """When it began to cost."""
    has_joined: bool = False
    ended_at: float | None = None
    launch: Launch | None = None
    seconds_left: float = NO_TIME_LIMIT
    """Until it drains."""
    move_after: int | None = None
    """Set if it is preemptible."""
    is_reserved: bool = False
    """It is the server's own, and a remote pool is there to do the computing."""
    has_requests: bool = False
    strikes: dict[tuple[int, int], Strike] = field(default_factory=dict)
    suspect_since: float = 0.0

    @property
    def is_held_back(self) -> bool:
        return self.closing or self.draining or self.reason is not None

    @property
    def takes_work(self) -> bool:
        return self.state is NodeState.READY and not self.is_held_back

    @property
    def shown_state(self) -> NodeState:
        if self.state is NodeState.READY and self.is_held_back:
            return NodeState.QUARANTINED if self.reason else NodeState.DRAINING
        return self.state

    def suits(self, demand: Resources, constraints: Constraints) -> bool:
        return demand.fits_in(self.capacity) and not self.unmet_constraint(constraints)

    def shares(self, directory: str, is_foreign: bool) -> bool:
        if self.traits.is_local:
            return not is_foreign
        return any(is_within(directory, shared) for shared in self.traits.shared)

    def unmet_constraint(self, constraints: Constraints) -> str | None:
        """Say what keeps a step off this node, if anything does."""
        traits = self.traits
        if constraints.pool and constraints.pool != self.pool:
            return f"pool {constraints.pool}"
        for name, value in constraints.labels:
            if value not in map(traits.labels.get, name.split("|")):
                return f"the label {name}={value}"
        if constraints.is_off_server and traits.is_local:
            return "a node apart from the server, which opens no path or URL for a remote caller"
        if constraints.shared and not self.shares(constraints.shared, is_foreign=False):
            return f"{constraints.shared} to be shared"
        if constraints.runtimes and not set(constraints.runtimes).intersection(traits.runtimes):
            return " or ".join(constraints.runtimes)
        for capability in constraints.capabilities:
            if capability not in traits.capabilities:
                return f"a newer agent than {traits.version} ({NEEDED_FOR[capability]})"
        if self.is_reserved and constraints.pool != LOCAL:
            return "a pool's node, as the server's own takes only steps with pool: local"
        if constraints.seconds and constraints.seconds > self.seconds_left:
            left = format_seconds(self.seconds_left)
            return f"{format_seconds(constraints.seconds)} for its timeout, where {left} is left"
        if self.seconds_left < 0:
            return "a node that is not near its time limit"
        if self.pool in constraints.kept:
            return "a pool that is not kept to other projects"
        if self.pool in constraints.full:
            return "room under its project's ceiling"
        if constraints.only is not None and self.id not in constraints.only:
            return "a node that already holds its limit"
        if constraints.is_steady and self.move_after is not None:
            return "a node that is not preemptible"
        if constraints.input_bytes > self.free_bytes:
            needed, free = format_bytes(constraints.input_bytes), format_bytes(int(self.free_bytes))
            return f"{needed} of disk for its inputs, where {free} is free"
        if self.id in constraints.avoid:
            return "a node other than the one on which it failed"
        return None

    def in_use(self) -> Resources:
        started = (attempt for attempt in self.attempts.values() if attempt.started_at is not None)
        return sum((attempt.demand for attempt in started if not attempt.is_storing), Resources())
