"""A pool, and its launches. Each launch is one allocation of the engine, and one node."""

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
    """The engine may have it. It is never asked for again."""
    CALLED_IN = 2
    JOINED = 3
    PROVEN = 4
    """It has run a job, or has stayed well for a while."""


class Seen(msgspec.Struct, frozen=True):
    """The best that a pool's nodes have really had."""

    capacity: Resources
    runtimes: tuple[str, ...]
    seconds_for_jobs: float
    start_seconds: float


@dataclass(slots=True, eq=False, repr=False)
class Pool:
    spec: PoolSpec
    tag: str
    """Random, so that no other server's allocations are taken for this pool's."""
    revision: int = 1
    launched: int = 0
    failures: int = 0
    failed_up_to: int = 0
    """The last launch that had been made when a failure was last counted."""
    cause: str | None = None
    failed_node: str | None = None
    seen: Seen | None = None
    deleted_at_batch: int | None = None
    """Once it is deleted: the newest batch that was live then."""
    is_forced: bool = False
    launches: dict[str, "Launch"] = field(default_factory=dict)
    # The rest is not saved.
    trouble: str | None = None
    retry_at: float = 0.0
    occupied_at: float = 0.0
    avoided_until: dict[str, float] = field(default_factory=dict)
    new_node_free_bytes: int = MAX_BYTES
    """What a new and empty node had, when it was too small for a job's inputs."""
    is_wanted: bool = False
    has_news: bool = False
    """Its engine should be asked soon."""

    @property
    def name(self) -> str:
        return self.spec.name

    @property
    def prefix(self) -> str:
        """Of each of its nodes' ids."""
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
        """What its next node should be. Where that is not known yet, this is hopeful."""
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
    pool: Pool
    node: Node
    number: int
    revision: int
    stage: Stage = Stage.RECORDED
    # The rest is not saved. Times are the state's `now`.
    made_at: float = 0.0
    needed_at: float = 0.0
    heard_at: float | None = None
    """While it starts: when its allocation began to run, or its agent last reported."""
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
    """Why this server is giving it up."""
    stop_at: float | None = None
    """From when the engine is told to stop it."""
    owes_account: bool = False

    @property
    def is_starting(self) -> bool:
        return self.stage < Stage.JOINED and self.node.ended_at is None

    @property
    def ends_at(self) -> float | None:
        """None until its time limit, or the lack of one, is known."""
        return min(
            (end for end in (self.own_end, self.engine_end) if end is not None), default=None
        )

    def will_not_go(self, now: float) -> bool:
        """As with a pod on a dead machine. It is still stopped, but nothing waits for that."""
        return self.stop_at is not None and now - self.stop_at > _STOPPING_SECONDS

    @property
    def is_serving(self) -> bool:
        """It takes work, or soon will."""
        return self.node.ended_at is None and not self.node.is_held_back
