"""The core's records of pools and launches. A launch is one engine allocation for one node."""

from dataclasses import dataclass, field
from enum import IntEnum

import msgspec

from surefoot.core.model.nodes import NO_TIME_LIMIT, Constraints, Node
from surefoot.protocol.capabilities import ALL_CAPABILITIES
from surefoot.protocol.link import Traits
from surefoot.protocol.resources import Resources
from surefoot.protocol.states import PoolState
from surefoot.spec.images import RUNTIMES
from surefoot.spec.pools import PoolSpec
from surefoot.spec.units import MAX_BYTES

_STOPPING_SECONDS = 120.0


class Stage(IntEnum):
    """How far a launch has got. The ledger stores these numbers."""

    RECORDED = 0
    ASKED = 1
    """The engine may have created the allocation, so the request is never repeated."""
    CALLED_IN = 2
    JOINED = 3
    PROVEN = 4
    """The node has run a job successfully, or has stayed healthy for a while."""


class Seen(msgspec.Struct, frozen=True):
    """Measurements of a pool's real nodes: the best values seen, and the average start time."""

    capacity: Resources
    runtimes: tuple[str, ...]
    seconds_for_jobs: float
    start_seconds: float


@dataclass(slots=True, eq=False, repr=False)
class Pool:
    """A set of nodes of one shape from one engine, with its launches and its failure count."""

    spec: PoolSpec
    tag: str
    """A random tag, so that another server's allocations are not mistaken for this pool's."""
    revision: int = 1
    launched: int = 0
    failures: int = 0
    failed_up_to: int = 0
    """The number of the newest launch at the time when a failure was last counted."""
    cause: str | None = None
    failed_node: str | None = None
    seen: Seen | None = None
    deleted_at_batch: int | None = None
    """The newest batch that was live when the pool was deleted. None if it is not deleted."""
    is_forced: bool = False
    launches: dict[str, "Launch"] = field(default_factory=dict)
    # The remaining fields are not saved.
    trouble: str | None = None
    retry_at: float = 0.0
    occupied_at: float = 0.0
    avoided_until: dict[str, float] = field(default_factory=dict)
    new_node_free_bytes: int = MAX_BYTES
    """The free disk space of a new, empty node that was too small for a job's inputs."""
    is_wanted: bool = False
    has_news: bool = False
    """True if something has changed, so the pool's engine should be contacted soon."""

    @property
    def name(self) -> str:
        return self.spec.name

    @property
    def prefix(self) -> str:
        """The prefix of the id of every node in this pool."""
        return f"{self.name}-{self.tag}-"

    @property
    def state(self) -> PoolState:
        if self.deleted_at_batch is not None:
            return PoolState.DELETING
        is_paused = self.failures >= self.spec.scale.max_failed_starts
        return PoolState.PAUSED if is_paused else PoolState.ACTIVE

    @property
    def is_gone(self) -> bool:
        return self.state is PoolState.DELETING and not self.launches

    @property
    def keeps_server(self) -> bool:
        can_launch = self.state is PoolState.ACTIVE and self.spec.scale.max > 0
        return bool(self.launches) or (self.is_wanted and can_launch)

    @property
    def stated(self) -> Resources:
        shape, seen = self.spec.node, self.seen.capacity if self.seen else Resources()
        memory, disk = shape.memory_bytes or seen.memory_bytes, shape.disk_bytes or seen.disk_bytes
        return Resources(shape.millicpus, memory, shape.gpus, disk)

    def forget_measures(self) -> None:
        self.seen, self.new_node_free_bytes = None, MAX_BYTES

    def live(self) -> list["Launch"]:
        return [each for each in self.launches.values() if each.node.ended_at is None]

    def sample(self) -> Node:
        """Return a model of the next node that the pool would launch.

        Values that are not known yet are optimistic.
        """
        spec, seen, stated = self.spec, self.seen, self.stated
        memory, disk = stated.memory_bytes or MAX_BYTES, stated.disk_bytes or MAX_BYTES
        capacity = Resources(stated.millicpus, memory, stated.gpus, disk)
        node = Node("", "", self.name, capacity, 0.0, move_after=spec.move_after)
        node.traits = Traits(
            spec.node.labels,
            spec.shared,
            seen.runtimes if seen else RUNTIMES,
            capabilities=ALL_CAPABILITIES,
        )
        node.free_bytes = min(disk, self.new_node_free_bytes)
        lifetime = spec.node.lifetime_seconds
        planned = lifetime - spec.node.drain_before(lifetime) if lifetime else NO_TIME_LIMIT
        node.seconds_left = min(planned, seen.seconds_for_jobs) if seen else planned
        return node

    def is_a_guess_for(self, demand: Resources, constraints: Constraints) -> bool:
        shape = self.spec.node
        return not self.seen and bool(
            (demand.memory_bytes and not shape.memory_bytes)
            or (demand.disk_bytes and not shape.disk_bytes)
            or (constraints.seconds and not shape.lifetime_seconds)
            or constraints.runtimes
        )


@dataclass(slots=True, eq=False, repr=False)
class Launch:
    """One request to an engine for a node, tracked until the engine no longer lists it."""

    pool: Pool
    node: Node
    number: int
    revision: int
    stage: Stage = Stage.RECORDED
    # The remaining fields are not saved. Times are values of `State.now`.
    made_at: float = 0.0
    needed_at: float = 0.0
    heard_at: float | None = None
    """During start-up: when the allocation began to run, or when the agent last reported."""
    ready_at: float | None = None
    last_report: int = 0
    detail: str = ""
    host: str | None = None
    was_listed: bool = False
    missing_since: float | None = None
    own_end: float | None = None
    engine_end: float | None = None
    limit_seconds: float = 0.0
    is_measured: bool = False
    had_time: bool = False
    last_step: str | None = None
    choked_since: float | None = None
    retiring: str | None = None
    """Why this server is shutting the node down, if it is."""
    stop_at: float | None = None
    """The time from which the engine is told to stop the allocation."""
    owes_account: bool = False

    @property
    def is_starting(self) -> bool:
        return self.stage < Stage.JOINED and self.node.ended_at is None

    @property
    def ends_at(self) -> float | None:
        """When the node reaches its time limit. None until it is known whether there is a limit."""
        return min(
            (end for end in (self.own_end, self.engine_end) if end is not None), default=None
        )

    def will_not_go(self, now: float) -> bool:
        """Return whether the allocation is stuck stopping, like a pod on a dead machine.

        The engine is still told to stop the allocation, but nothing waits for that to finish.
        """
        return self.stop_at is not None and now - self.stop_at > _STOPPING_SECONDS

    @property
    def is_serving(self) -> bool:
        """Whether the node takes work, or soon will."""
        return self.node.ended_at is None and not self.node.is_held_back
