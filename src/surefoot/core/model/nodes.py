"""The core's in-memory record of a live node, and the constraints on what may run there."""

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
    """What a step requires of a node, apart from CPUs, memory, GPUs and disk size."""

    pool: str | None = None
    labels: tuple[tuple[str, str], ...] = ()
    shared: str | None = None
    runtimes: tuple[str, ...] = ()
    """The node must have at least one of these runtimes."""
    is_off_server: bool = False
    """Rules out the server's own node, which never opens a remote caller's paths or URLs."""
    seconds: float = 0.0
    """The step's timeout. The node must have at least this much time left."""
    is_steady: bool = False
    avoid: tuple[str, ...] = ()
    kept: tuple[str, ...] = ()
    """Pools that are reserved for other projects."""
    full: tuple[str, ...] = ()
    """Pools in which the step's project has reached its ceiling."""
    only: tuple[str, ...] | None = None
    """The only nodes allowed: those that already hold a per-node limit that is used up."""
    input_bytes: int = 0
    """The free disk space needed by a job that a node has handed back for lack of space."""
    capabilities: tuple[str, ...] = ()
    """The capabilities that the agent must have. An agent of an earlier release may lack them."""


@dataclass(slots=True, repr=False)
class Strike:
    """Evidence against a node: a job that has failed there and on no other node.

    A node's strikes are cleared whenever a job succeeds on it.
    """

    step: Step
    position: int
    failures: int = 1
    cured_on: str | None = None


@dataclass(slots=True, eq=False, repr=False)
class Node:
    """One run of a keeper on one machine, with its capacity and its current attempts."""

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
    """The position in the node's stream of reports up to which reports have been applied."""
    attempts: dict[int, Attempt] = field(default_factory=dict)
    reserved: Resources = field(default_factory=Resources)
    connection_id: int | None = None
    """Identifies the node's current link. It is None while the node has no link."""
    closing: bool = False
    silent_seconds: float = 0.0
    cut_off_by: str | None = None
    """Why the node's last link broke."""
    impaired_by: str | None = None
    free_bytes: float = inf
    """The free disk space for inputs.

    It is known only after the node has handed back a job for lack of space, and it is not saved.
    """
    reason: Reason | None = None
    """Why the node ended. For a live node, why it is quarantined."""
    evidence: str | None = None
    billed_since: float | None = None
    """When the node began to cost money."""
    has_joined: bool = False
    ended_at: float | None = None
    launch: Launch | None = None
    seconds_left: float = NO_TIME_LIMIT
    """The time left until the node starts to drain."""
    move_after: int | None = None
    """The number of losses after which a job moves off preemptible nodes.

    It is None unless this node is preemptible.
    """
    is_reserved: bool = False
    """True for the server's own node when there is a remote pool to do the computing."""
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
        """Describe a constraint that this node does not meet, or return None if it meets all."""
        traits = self.traits
        if constraints.pool and constraints.pool != self.pool:
            return f"pool {constraints.pool}"
        for name, value in constraints.labels:
            if value not in map(traits.labels.get, name.split("|")):
                return f"the label {name}={value}"
        if constraints.is_off_server and traits.is_local:
            return "a remote node (the server does not open paths or URLs for a remote caller)"
        if constraints.shared and not self.shares(constraints.shared, is_foreign=False):
            return f"a node that shares the directory {constraints.shared}"
        if constraints.runtimes and not set(constraints.runtimes).intersection(traits.runtimes):
            return " or ".join(constraints.runtimes)
        for capability in constraints.capabilities:
            if capability not in traits.capabilities:
                return f"a newer agent than {traits.version} ({NEEDED_FOR[capability]})"
        if self.is_reserved and constraints.pool != LOCAL:
            return "a node of a pool (the server's own node runs only steps with pool: local)"
        if constraints.seconds and constraints.seconds > self.seconds_left:
            left = format_seconds(self.seconds_left)
            timeout = format_seconds(constraints.seconds)
            return f"a node that will last for its timeout of {timeout} (only {left} is left)"
        if self.seconds_left < 0:
            return "a node that is not near its time limit"
        if self.pool in constraints.kept:
            return "a pool that is not reserved for other projects"
        if self.pool in constraints.full:
            return f"more CPUs than its project's ceiling leaves in pool {self.pool}"
        if constraints.only is not None and self.id not in constraints.only:
            return "a node that already uses its per-node limit (the limit allows no more nodes)"
        if constraints.is_steady and self.move_after is not None:
            return "a node that is not preemptible"
        if constraints.input_bytes > self.free_bytes:
            needed, free = format_bytes(constraints.input_bytes), format_bytes(int(self.free_bytes))
            return f"{needed} of disk for its inputs (only {free} is free)"
        if self.id in constraints.avoid:
            return "a node other than the one on which it failed"
        return None

    def in_use(self) -> Resources:
        started = (attempt for attempt in self.attempts.values() if attempt.started_at is not None)
        return sum((attempt.demand for attempt in started if not attempt.is_storing), Resources())
