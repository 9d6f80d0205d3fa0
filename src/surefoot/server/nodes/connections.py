"""Manage the links to nodes. Messages are applied in a round, and orders go after its commit."""

import asyncio
from collections import defaultdict
from functools import partial

from surefoot.core.model.jobs import Attempt
from surefoot.core.model.nodes import Node
from surefoot.core.model.state import Effects, State
from surefoot.core.nodes import lifecycle
from surefoot.errors import BadInput, Unavailable
from surefoot.ledger.load_state import node_from
from surefoot.protocol import link
from surefoot.server.auth.secrets import Vault
from surefoot.server.auth.tokens import OWNER, Caller
from surefoot.server.commit_loop import CommitLoop
from surefoot.server.files.node_requests import NodeRequests
from surefoot.server.nodes.connection import NodeConnection, ServerLink
from surefoot.server.nodes.faulty_nodes import FaultyNodes
from surefoot.server.nodes.inbound import InboundMessages
from surefoot.server.nodes.outbound import start_orders
from surefoot.spec.files import File, OutputPath
from surefoot.spec.text import printable
from surefoot.storage.object_store import ObjectStore


class NodeConnections:
    """All open links to agents, and the orders that wait for the next commit."""

    def __init__(self, commits: CommitLoop, object_store: ObjectStore, vault: Vault) -> None:
        self._vault = vault
        self._commits = commits
        self._connections: dict[NodeConnection, None] = {}
        self._requests = NodeRequests(commits, object_store)
        self._inbound = InboundMessages(commits, self._requests, vault)
        self._faulty_nodes = FaultyNodes()
        self._outbox: list[tuple[NodeConnection, link.Orders]] = []
        commits.listeners.append(self)
        commits.before_commit = self._write_orders

    async def serve(self, agent: ServerLink, caller: Caller = OWNER) -> None:
        connection = self.open(agent, caller)
        try:
            while message := await agent.receive():
                if isinstance(message, link.Beat):
                    self._commits.post_without_hurry(partial(self._on_message, connection, message))
                else:
                    self.hear(connection, message)
        finally:
            self.hear(connection, None)

    def open(self, agent: ServerLink, caller: Caller) -> NodeConnection:
        connection = NodeConnection(agent, caller)
        self._connections[connection] = None
        return connection

    def hear(self, connection: NodeConnection, message: link.FromAgent | None) -> None:
        """Queue a message for the next round. None means that the link has broken."""
        self._commits.post(partial(self._on_message, connection, message))

    def _on_message(
        self, connection: NodeConnection, message: link.FromAgent | None, state: State
    ) -> None:
        if connection not in self._connections:
            return
        if isinstance(message, link.Hello) and connection.node is None:
            if self._faulty_nodes.keeps_out(state, connection.caller.node or message.node):
                self._disconnect(connection, state)
            else:
                self._inbound.on_hello(connection, message, state)
        elif message is None or (node := connection.current_node(state)) is None:
            self._disconnect(connection, state)
        else:
            node.silent_seconds = 0.0
            try:
                if not self._inbound.dispatch(connection, node, message, state):
                    # The node's spool keeps the reports until there is disk space for them.
                    self._disconnect(connection, state)
            except Exception as error:
                self._faulty_nodes.note(node.id, error)
                raise

    def _disconnect(self, connection: NodeConnection, state: State | None) -> None:
        if state and (node := connection.current_node(state)):
            lifecycle.on_link_broken(state, node)
        self._connections.pop(connection, None)
        connection.agent.close()
        for number, peek in connection.peeks.items():
            if not peek.done():
                peek.set_result(link.LookupResult(number, error="the link to its node broke"))

    def disconnect_token(self, token: str, state: State) -> None:
        for connection in [each for each in self._connections if each.caller.token == token]:
            if node := connection.current_node(state):
                lifecycle.on_link_broken(state, node, "the token that enrolled it was revoked")
            self._disconnect(connection, state)

    def on_reloaded(self) -> None:
        self._outbox.clear()
        self._requests.on_reloaded()
        self.close()

    def close(self) -> None:
        for connection in list(self._connections):
            self._disconnect(connection, None)

    def _linked(self) -> dict[NodeConnection, Node]:
        state = self._commits.state
        return {
            connection: node
            for connection in self._connections
            if (node := connection.current_node(state))
        }

    def tell_all(self, order: link.Order) -> None:
        """Send an order to every remote node, and not to the server's own."""
        for connection, node in self._linked().items():
            if not node.traits.is_local:
                connection.unsent.append(order)

    def allows(self, node_id: str, attempt: int, digest: str | None) -> bool | None:
        """Return whether a node may read `digest` or, with no digest, upload for `attempt`.

        Return None if the node is not connected.
        """
        for connection, node in self._linked().items():
            if node.id == node_id:
                if digest:
                    current = (
                        each
                        for id_, each in connection.readable.items()
                        if id_ < 0 or id_ in node.attempts
                    )
                    return any(digest in each for each in current)
                is_publishing = not attempt and any(id_ < 0 for id_ in connection.readable)
                return attempt in node.attempts or attempt in connection.peeks or is_publishing
        return None

    async def peek(self, node_id: str, attempt: int, outputs: list[OutputPath]) -> list[File]:
        connection = next(
            (each for each, node in self._linked().items() if node.id == node_id), None
        )
        if connection is None:
            # The server's own node keeps its directories when it restarts under a new id.
            row = self._commits.database.one("node", id=node_id)
            alike = (each for each, node in self._linked().items() if node.name == row["name"])
            connection = next(
                (
                    each
                    for each in alike
                    if each.node and node_from(row).work_directory == each.node.work_directory
                ),
                None,
            )
        if connection is None:
            raise BadInput(f"node {node_id}, which has the job's directory, is not connected.")
        number = self._commits.state.next_id()
        answer = connection.peeks[number] = asyncio.get_running_loop().create_future()
        self._commits.post(
            lambda _: connection.unsent.append(link.SnapshotOutputs(number, attempt, outputs))
        )
        found: link.LookupResult = await answer
        if found.error:
            raise Unavailable(f"the job's files cannot be read: {printable(found.error)}.")
        return found.files

    def _write_orders(self, state: State) -> None:
        """Build this round's orders, which are sent after the commit.

        Building them reads the ledger, so it happens inside the transaction, where a failed read is
        handled.
        """
        effects = state.effects
        starts: dict[Node, list[Attempt]] = defaultdict(list)
        stops: dict[Node, list[link.Order]] = defaultdict(list)
        for attempt in effects.starts:
            starts[attempt.node].append(attempt)
        for node, attempt_id, reason in effects.stops:
            stops[node].append(link.Stop(attempt_id, reason))
        ended_steps = [step.id for step in effects.ended_steps]
        linked = self._linked()
        self._requests.hand_out(linked)
        for connection, node in linked.items():
            node.has_requests = node.launch is not None and connection.has_requests
            orders, connection.unsent = connection.unsent, []
            orders += (
                link.Forget(step) for step in ended_steps if connection.plans.pop(step, None)
            )
            if node in starts:
                reader = self._commits.reader
                orders += start_orders(reader, self._vault, state, connection, starts[node])
            self._add_to_outbox(connection, node, orders + stops.get(node, []))
            if len(connection.readable) > 2 * len(node.attempts):
                connection.readable = {
                    k: v for k, v in connection.readable.items() if k < 0 or k in node.attempts
                }

    def _add_to_outbox(
        self, connection: NodeConnection, node: Node, orders: list[link.Order]
    ) -> None:
        if node.closing and not node.attempts and not connection.told_to_close:
            connection.told_to_close = True
            orders.append(link.Close())
        if (
            orders
            or node.spool_offset != connection.acknowledged
            or connection.needs_heartbeat_reply
        ):
            connection.acknowledged, connection.needs_heartbeat_reply = node.spool_offset, False
            epoch = self._commits.database.epoch
            self._outbox.append((connection, link.Orders(node.spool_offset, orders, epoch)))

    def on_committed(self, _effects: Effects) -> None:
        for connection in list(self._connections):
            if connection.reply:
                connection.agent.send(connection.reply)
            elif connection.node and not connection.current_node(self._commits.state):
                self._disconnect(connection, None)
            connection.reply = None
        outbox, self._outbox = self._outbox, []
        for connection, orders in outbox:
            connection.agent.send(orders)
