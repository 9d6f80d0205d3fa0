"""The open links to nodes: what comes in goes to a round, and orders go out after its commit."""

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
    def __init__(self, commits: CommitLoop, shelf: ObjectStore, vault: Vault) -> None:
        self._vault = vault
        self._commits = commits
        self._sessions: dict[NodeConnection, None] = {}
        self._errands = NodeRequests(commits, shelf)
        self._hearing = InboundMessages(commits, self._errands, vault)
        self._poison = FaultyNodes()
        self._outbox: list[tuple[NodeConnection, link.Orders]] = []
        commits.followers.append(self)
        commits.before_commit = self._write_orders

    async def serve(self, agent: ServerLink, caller: Caller = OWNER) -> None:
        session = self.open(agent, caller)
        try:
            while message := await agent.receive():
                if isinstance(message, link.Beat):
                    self._commits.post_without_hurry(partial(self._on_message, session, message))
                else:
                    self.hear(session, message)
        finally:
            self.hear(session, None)

    def open(self, agent: ServerLink, caller: Caller) -> NodeConnection:
        session = NodeConnection(agent, caller)
        self._sessions[session] = None
        return session

    def hear(self, session: NodeConnection, message: link.FromAgent | None) -> None:
        """None means that the link has broken."""
        self._commits.post(partial(self._on_message, session, message))

    def _on_message(
        self, session: NodeConnection, message: link.FromAgent | None, state: State
    ) -> None:
        if session not in self._sessions:
            return
        if isinstance(message, link.Hello) and session.node is None:
            if self._poison.keeps_out(state, session.caller.node or message.node):
                self._hang_up(session, state)
            else:
                self._hearing.on_hello(session, message, state)
        elif message is None or (node := session.current_node(state)) is None:
            self._hang_up(session, state)
        else:
            node.silent_seconds = 0.0
            try:
                if not self._hearing.on_news(session, node, message, state):
                    self._hang_up(session, state)  # The spool keeps it all until there is room.
            except Exception as error:
                self._poison.note(node.id, error)
                raise

    def _hang_up(self, session: NodeConnection, state: State | None) -> None:
        if state and (node := session.current_node(state)):
            lifecycle.on_link_broken(state, node)
        self._sessions.pop(session, None)
        session.agent.close()
        for number, peek in session.peeks.items():
            if not peek.done():
                peek.set_result(link.LookupResult(number, error="the link to its node broke"))

    def hang_up_on(self, token: str, state: State) -> None:
        for session in [each for each in self._sessions if each.caller.token == token]:
            if node := session.current_node(state):
                lifecycle.on_link_broken(state, node, "the token that enrolled it was revoked")
            self._hang_up(session, state)

    def on_reloaded(self) -> None:
        self._outbox.clear()
        self._errands.on_reloaded()
        self.close()

    def close(self) -> None:
        for session in list(self._sessions):
            self._hang_up(session, None)

    def _linked(self) -> dict[NodeConnection, Node]:
        state = self._commits.state
        return {
            session: node for session in self._sessions if (node := session.current_node(state))
        }

    def tell_all(self, order: link.Order) -> None:
        """But for the server's own node."""
        for session, node in self._linked().items():
            session.unsent += [order] * (not node.traits.is_local)

    def allows(self, node_id: str, attempt: int, digest: str | None) -> bool | None:
        """Say if a node may read `digest`, or else write for `attempt`. None if it has no link."""
        for session, node in self._linked().items():
            if node.id == node_id:
                if digest:
                    current = (
                        each
                        for id_, each in session.readable.items()
                        if id_ < 0 or id_ in node.attempts
                    )
                    return any(digest in each for each in current)
                is_publishing = not attempt and any(id_ < 0 for id_ in session.readable)
                return attempt in node.attempts or attempt in session.peeks or is_publishing
        return None

    async def peek(self, node_id: str, attempt: int, outputs: list[OutputPath]) -> list[File]:
        session = next((each for each, node in self._linked().items() if node.id == node_id), None)
        if (
            session is None
        ):  # The server's own node keeps its directories from one life to the next.
            row = self._commits.database.one("node", id=node_id)
            alike = (each for each, node in self._linked().items() if node.name == row["name"])
            session = next(
                (
                    each
                    for each in alike
                    if each.node and node_from(row).work_directory == each.node.work_directory
                ),
                None,
            )
        if session is None:
            raise BadInput(f"node {node_id}, which has the job's directory, is not connected.")
        number = self._commits.state.next_id()
        answer = session.peeks[number] = asyncio.get_running_loop().create_future()
        self._commits.post(
            lambda _: session.unsent.append(link.SnapshotOutputs(number, attempt, outputs))
        )
        found: link.LookupResult = await answer
        if found.error:
            raise Unavailable(f"the job's files cannot be read: {printable(found.error)}.")
        return found.files

    def _write_orders(self, state: State) -> None:
        """Orders need the ledger, so they are made in the transaction, where a read may fail."""
        effects = state.effects
        starts: dict[Node, list[Attempt]] = defaultdict(list)
        stops: dict[Node, list[link.Order]] = defaultdict(list)
        for attempt in effects.starts:
            starts[attempt.node].append(attempt)
        for node, attempt_id, reason in effects.stops:
            stops[node].append(link.Stop(attempt_id, reason))
        ended_steps = [step.id for step in effects.ended_steps]
        linked = self._linked()
        self._errands.hand_out(linked)
        for session, node in linked.items():
            node.has_errands = node.launch is not None and session.has_errands
            orders, session.unsent = session.unsent, []
            orders += (link.Forget(step) for step in ended_steps if session.plans.pop(step, None))
            if node in starts:
                reader = self._commits.reader
                orders += start_orders(reader, self._vault, state, session, starts[node])
            self._add_to_outbox(session, node, orders + stops.get(node, []))
            if len(session.readable) > 2 * len(node.attempts):
                session.readable = {
                    k: v for k, v in session.readable.items() if k < 0 or k in node.attempts
                }

    def _add_to_outbox(self, session: NodeConnection, node: Node, orders: list[link.Order]) -> None:
        if node.closing and not node.attempts and not session.told_to_close:
            session.told_to_close = True
            orders.append(link.Close())
        if orders or node.position != session.acknowledged or session.owes_a_word:
            session.acknowledged, session.owes_a_word = node.position, False
            epoch = self._commits.database.epoch
            self._outbox.append((session, link.Orders(node.position, orders, epoch)))

    def on_committed(self, _effects: Effects) -> None:
        for session in list(self._sessions):
            if session.reply:
                session.agent.send(session.reply)
            elif session.node and not session.current_node(self._commits.state):
                self._hang_up(session, None)
            session.reply = None
        outbox, self._outbox = self._outbox, []
        for session, orders in outbox:
            session.agent.send(orders)
