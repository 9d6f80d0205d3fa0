"""What one round produces: changes to save in the ledger, and effects for after the commit."""

from dataclasses import dataclass, field
from typing import NamedTuple

from surefoot.core.model.entities import Attempt, Batch, Group, Job, Node, Step
from surefoot.core.model.pools import LaunchRecord, PoolRecord
from surefoot.core.model.usage import UsageTotals
from surefoot.protocol.states import Reason
from surefoot.protocol.usage import Price
from surefoot.protocol.views import NodeEvent


class HistoryEvent(NamedTuple):
    """An entry in a batch's history, for an event that is not recorded in an attempt's row."""

    batch: int
    sequence: int
    at: float
    event: str
    message: str
    step: int | None = None
    position: int | None = None
    request: str | None = None
    changed: int = 0


@dataclass(slots=True, eq=False, repr=False)
class Changes:
    """The changes that must be saved in the ledger. The dicts are used as ordered sets."""

    batches: dict[Batch, None] = field(default_factory=dict)
    steps: dict[Step, None] = field(default_factory=dict)
    new_settings: dict[Step, None] = field(default_factory=dict)
    jobs: dict[Job, None] = field(default_factory=dict)
    groups: dict[Group, None] = field(default_factory=dict)
    batch_dependencies: dict[Batch, None] = field(default_factory=dict)
    reopened: list[Job] = field(default_factory=list)
    superseded: list[Job] = field(default_factory=list)
    """Jobs that had succeeded, and whose result is no longer valid."""
    reinstated: dict[Job, None] = field(default_factory=dict)
    """Jobs whose own earlier result is valid again."""
    assigned: list[Attempt] = field(default_factory=list)
    attempts: dict[Attempt, None] = field(default_factory=dict)
    released: list[Attempt] = field(default_factory=list)
    revived: list[Attempt] = field(default_factory=list)
    nodes: dict[Node, None] = field(default_factory=dict)
    node_events: list[tuple[Node, int, NodeEvent]] = field(default_factory=list)
    pools: dict[PoolRecord, None] = field(default_factory=dict)
    pool_events: list[tuple[PoolRecord, int, NodeEvent]] = field(default_factory=list)
    removed_pools: list[PoolRecord] = field(default_factory=list)
    launches: dict[LaunchRecord, None] = field(default_factory=dict)
    history: list[HistoryEvent] = field(default_factory=list)
    to_announce: list[Batch] = field(default_factory=list)
    """Batches that have ended and have a webhook to call."""
    usage: UsageTotals = field(default_factory=UsageTotals)
    prices: list[Price] = field(default_factory=list)


@dataclass(slots=True, eq=False, repr=False)
class Effects:
    """Actions that may be taken only after the changes have been committed."""

    starts: list[Attempt] = field(default_factory=list)
    stops: list[tuple[Node, int, Reason | None]] = field(default_factory=list)
    ended_steps: list[Step] = field(default_factory=list)
    ended_batches: list[Batch] = field(default_factory=list)
    endings: list[tuple[str, Reason]] = field(default_factory=list)
    """The project and the reason for each attempt that ended."""
    events: list[tuple[str, object, str, str]] = field(default_factory=list)
    """Entries for the server's log: the kind of subject, its id, the event and a message."""
