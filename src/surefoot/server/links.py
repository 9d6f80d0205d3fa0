"""The server's end of every node's link: messages become events, and effects become orders."""

from collections import defaultdict
from dataclasses import dataclass, field
from functools import partial

from surefoot.core import nodes
from surefoot.core.model import Attempt, Node
from surefoot.core.state import Effects, State
from surefoot.server.commits import CommitLoop
from surefoot.server.flow import results
from surefoot.server.flow.inputs import Resolver
from surefoot.server.flow.publishing import Publishing
from surefoot.server.logs import save_output
from surefoot.spec.settings import Settings
from surefoot.wire import link

ServerLink = link.Link[link.FromServer, link.FromAgent]
_PUBLISH_EVERY_SECONDS = 0.1


@dataclass(eq=False)
class _Session:
    agent: ServerLink
    node: Node | None = None
    token: int | None = None
    reply: link.Welcome | link.Farewell | None = None
    acknowledged: int = 0
    told_to_close: bool = False
    plans: dict[int, Settings] = field(default_factory=dict)
    discards: list[link.Order] = field(default_factory=list)

    def current_node(self, state: State) -> Node | None:
        """Return None once this link has been replaced, or its node has ended or been reloaded."""
        node = self.node and state.nodes.get(self.node.id)
        return node if node and node.token is not None and node.token == self.token else None


class NodeLinks:
    def __init__(self, commits: CommitLoop) -> None:
        self._commits = commits
        self._sessions: dict[_Session, None] = {}
        self._publishing = Publishing()
        self._publisher: _Session | None = None
        self._published_at = -_PUBLISH_EVERY_SECONDS
        commits.followers.append(self)

    async def serve(self, agent: ServerLink) -> None:
        session = _Session(agent)
        self._sessions[session] = None
        try:
            while message := await agent.receive():
                self._commits.post(partial(self._on_message, session, message))
        finally:
            self._commits.post(partial(self._hang_up, session))

    def _on_message(self, session: _Session, message: link.FromAgent, state: State) -> None:
        if session not in self._sessions:
            return
        if isinstance(message, link.Hello):
            self._on_hello(session, message, state)
        elif (node := session.current_node(state)) is None:
            self._hang_up(session, state)
        elif isinstance(message, link.Report):
            if save_output(self._commits, node, message):
                nodes.on_report(state, node, message)
            else:
                self._hang_up(session, state)  # The spool keeps it all until there is room.
        elif isinstance(message, link.Finished):
            results.on_finished(self._commits.reader, state, node, message)
            session.discards.append(link.Discard(message.ended.attempt))
        elif isinstance(message, link.Unstaged):
            self._commits.save()
            results.on_unstaged(self._commits.reader, state, node, message)
        elif isinstance(message, link.Published):
            if session is self._publisher:
                self._publisher = None
                self._commits.save()
                self._publishing.on_published(self._commits.reader, state, message)
        elif isinstance(message, link.Impaired):
            node.impaired_by = message.cause
        else:
            nodes.on_gone(state, node, message)
            session.reply = link.Farewell()

    def _on_hello(self, session: _Session, hello: link.Hello, state: State) -> None:
        if hello.node not in state.nodes and self._commits.database.one("node", id=hello.node):
            session.reply = link.Farewell()
            return
        session.reply = welcome = nodes.on_hello(state, hello)
        session.node, session.token = state.nodes[hello.node], welcome.token
        session.acknowledged = welcome.position

    def _hang_up(self, session: _Session, state: State) -> None:
        if node := session.current_node(state):
            nodes.on_link_broken(node)
        self._sessions.pop(session, None)
        session.agent.close()

    def on_reloaded(self) -> None:
        self._published_at = -_PUBLISH_EVERY_SECONDS
        for session in list(self._sessions):
            self._hang_up(session, self._commits.state)

    def on_committed(self, effects: Effects) -> None:
        starts: dict[Node, list[Attempt]] = defaultdict(list)
        stops: dict[Node, list[link.Order]] = defaultdict(list)
        for attempt in effects.starts:
            starts[attempt.node].append(attempt)
        for node, attempt_id, reason in effects.stops:
            stops[node].append(link.Stop(attempt_id, reason))
        ended_steps = [step.id for step in effects.ended_steps]
        if self._publisher and not self._publisher.current_node(self._commits.state):
            self._publisher = None
        for session in self._sessions:
            if session.reply:
                session.agent.send(session.reply)
                session.reply = None
            if linked := session.current_node(self._commits.state):
                orders, session.discards = session.discards, []
                orders += (
                    link.Forget(step) for step in ended_steps if session.plans.pop(step, None)
                )
                orders += (*self._start_orders(session, starts[linked]), *stops[linked])
                self._send(session, linked, orders + self._publish_order(session, linked))

    def _publish_order(self, session: _Session, node: Node) -> list[link.Order]:
        state = self._commits.state
        owing = [batch for batch in state.batches.values() if batch.unpublished]
        if self._publisher or not node.takes_work or not owing:
            return []
        # While jobs keep ending, their outputs can wait a moment and share the syncs.
        is_early = state.now - self._published_at < _PUBLISH_EVERY_SECONDS
        if is_early and node.attempts and all(batch.unfinished for batch in owing):
            self._commits.wake_in(_PUBLISH_EVERY_SECONDS)
            return []
        self._published_at = state.now
        self._publisher = session
        return [self._publishing.next_order(self._commits.reader)]

    def _send(self, session: _Session, node: Node, orders: list[link.Order]) -> None:
        if node.closing and not node.attempts and not session.told_to_close:
            session.told_to_close = True
            orders.append(link.Close())
        if orders or node.position != session.acknowledged:
            session.acknowledged = node.position
            session.agent.send(link.Orders(node.position, orders))

    def _start_orders(self, session: _Session, attempts: list[Attempt]) -> list[link.Order]:
        reader = self._commits.reader
        resolver = Resolver(reader)
        orders: list[link.Order] = []
        for attempt in attempts:
            step, position = attempt.job.step, attempt.job.position
            stored = reader.specs.step(step.id)
            if session.plans.get(step.id) is not step.settings:
                session.plans[step.id] = step.settings
                orders.append(
                    link.Plan(step.id, step.batch.id, stored.spec, step.settings, stored.context)
                )
            number, values = (
                stored.items.number(position),
                stored.items.values(position, stored.row),
            )
            start = link.Start(attempt.id, step.id, number, attempt.number, values, attempt.demand)
            if stored.spec.has_files:
                start.files = resolver.job(stored, position).for_node()
            orders.append(start)
        return orders
