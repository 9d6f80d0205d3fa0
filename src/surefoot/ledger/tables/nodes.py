"""Nodes and their histories. Both are written only by `save_state`."""

from collections.abc import Iterator

from surefoot.core.model.entities import Node
from surefoot.core.model.nodes import Drain
from surefoot.ledger.drivers.base import Row
from surefoot.ledger.tables.base import Tables
from surefoot.protocol import codec
from surefoot.protocol.link import Traits
from surefoot.protocol.resources import Resources
from surefoot.protocol.states import NodeState, Reason
from surefoot.protocol.views import NodeEvent
from surefoot.spec.text import from_bytes


class NodeRow(Row):
    """A node as the ledger stores it."""

    id: str
    name: str
    pool: str
    state: NodeState
    reason: Reason | None
    """Why the node ended or, while it is live, why it is quarantined."""
    evidence: bytes | None
    millicpus: int
    memory_bytes: int
    gpus: int
    disk_bytes: int
    work_directory: bytes
    traits: bytes
    draining: bool
    drained_by: str | None
    drained_at: float | None
    position: int
    """The offset in the node's spool up to which its reports have been recorded."""
    started_at: float
    held_since: float | None
    """The time from which the node is paid for."""
    joined: bool
    ended_at: float | None

    def node(self) -> Node:
        capacity = Resources(self.millicpus, self.memory_bytes, self.gpus, self.disk_bytes)
        node = Node(self.id, self.name, self.pool, capacity, self.started_at)
        node.work_directory = from_bytes(self.work_directory)
        node.saved.spool_offset = self.position
        node.traits, node.saved.draining = codec.decode(self.traits, Traits), self.draining
        node.saved.billed_since, node.saved.has_joined = self.held_since, self.joined
        if self.drained_by and self.drained_at is not None:
            node.saved.drained_by = Drain(self.drained_by, self.drained_at)
        if self.reason:
            node.saved.reason, node.saved.evidence = self.reason, from_bytes(self.evidence or b"")
        if self.ended_at is not None:
            node.saved.state, node.saved.ended_at = self.state, self.ended_at
        return node


class _NameRow(Row):
    name: str


class _NodeEventRow(Row):
    at: float
    event: str
    message: str
    step: str | None
    exit_code: int | None
    output: bytes | None
    who: str | None


class NodeReads(Tables):
    """Looks up nodes. A `Node` from here is a copy: a live node's own object is in `State`."""

    def find(self, id_: str) -> Node | None:
        row = self._database.first(NodeRow, "node", id=id_)
        return row.node() if row else None

    def named(self, name: str) -> list[Node]:
        """List the nodes that have this name, newest first. See `core.nodes.namesakes`."""
        return [row.node() for row in self._database.all(NodeRow, "nodes_with_name", name=name)]

    def names_of_drained(self) -> list[str]:
        return [row.name for row in self._database.all(_NameRow, "names_of_drained_nodes")]

    def work_directory(self, node: str) -> str:
        return from_bytes(self._database.one(NodeRow, "node", id=node).work_directory)

    def live(self) -> list[Node]:
        return [row.node() for row in self._database.all(NodeRow, "live_nodes")]

    def ended(self) -> list[Node]:
        return [row.node() for row in self._database.all(NodeRow, "ended_nodes")]

    def live_since(self, time: float) -> Iterator[Node]:
        """Yield the nodes that are live, or that ended at `time` or later."""
        return (row.node() for row in self._database.stream(NodeRow, "nodes_since", since=time))

    def events(self, node: str) -> list[NodeEvent]:
        return [
            NodeEvent(
                row.at,
                row.event,
                row.message,
                row.step,
                row.exit_code,
                None if row.output is None else from_bytes(row.output),
                row.who,
            )
            for row in self._database.all(_NodeEventRow, "node_events", node=node)
        ]
