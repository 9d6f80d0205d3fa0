"""What is said about pools: to their admins, and between their starting nodes and the server."""

from typing import Annotated, Literal, get_args

import msgspec
from msgspec import Meta

from surefoot.protocol.resources import Resources
from surefoot.protocol.states import PoolState, Reason
from surefoot.protocol.views import NodeEvent
from surefoot.spec.limits import MAX_EXCERPT_BYTES, MAX_START_LOGS
from surefoot.spec.pools import PoolSpec

Excerpt = Annotated[bytes, Meta(max_length=MAX_EXCERPT_BYTES)]
Sentence = Annotated[str, Meta(max_length=4096)]
AllocationState = Literal["queued", "running", "ended"]
ALLOCATION_STATES: tuple[AllocationState, ...] = get_args(AllocationState)


class Allocation(msgspec.Struct, frozen=True):
    """What an engine holds for one node."""

    node: str
    state: AllocationState
    """`running` starts the clock on its agent's calling in, and `queued` does not."""
    detail: str = ""
    """The engine's own words about it."""
    handle: str = ""
    """The engine's own name for it."""
    host: str | None = None
    seconds_left: float | None = None


class PoolView(msgspec.Struct, kw_only=True):
    name: str
    prefix: str
    """Of its nodes' ids, and so of their names in the engine."""
    engine: str
    state: PoolState
    reason: Reason | None
    evidence: str | None
    min: int
    max: int
    node: Resources
    """Zero stands for a size that is neither stated nor measured yet."""
    lifetime_seconds: float | None
    preemptible: bool
    price_millionths: int | None
    nodes: dict[str, int]
    """How many are in each state. Those that have ended and are still listed are `stopping`."""
    allocations: int
    """How many the engine may hold, those that are being stopped included."""
    failed_starts: int
    events: list[NodeEvent] = []
    servers: list[str] = []
    """Where its agents dial. Only the answer to applying it has these."""


class PlanView(msgspec.Struct, kw_only=True):
    pool: str
    launch: int
    stop: list[str]
    message: str
    evidence: list[str]


class Deletion(msgspec.Struct, forbid_unknown_fields=True):
    force: bool = False


class LaunchConfig(msgspec.Struct):
    """What a launched agent is to be."""

    node: str
    pool: PoolSpec


class StepReport(msgspec.Struct, kw_only=True, forbid_unknown_fields=True):
    """One try at one step of a node's start-up."""

    number: int
    """It rises with each report, so that one that is sent again counts once."""
    step: Sentence
    verdict: Sentence
    succeeded: bool
    is_fatal: bool = False
    exit_code: Annotated[int, Meta(ge=0, le=255)] | None = None
    output: Excerpt = b""
    logs: Annotated[dict[Sentence, Excerpt], Meta(max_length=MAX_START_LOGS)] = {}
