"""What the server keeps about one link. None of it outlives that link."""

import asyncio
from dataclasses import dataclass, field

from surefoot.core.model.nodes import Node
from surefoot.core.model.state import State
from surefoot.protocol import link
from surefoot.server.auth.tokens import Caller
from surefoot.spec.settings import Settings

ServerLink = link.Link[link.FromServer, link.FromAgent]


@dataclass(eq=False)
class NodeConnection:
    agent: ServerLink
    caller: Caller
    node: Node | None = None
    token: int | None = None
    reply: link.Welcome | link.NodeRemoved | None = None
    acknowledged: int = 0
    needs_heartbeat_reply: bool = False
    told_to_close: bool = False
    plans: dict[int, Settings] = field(default_factory=dict)
    unsent: list[link.Order] = field(default_factory=list)
    readable: dict[int, set[str]] = field(default_factory=dict)
    """The digests that it may fetch: by attempt, and by minus the batch that it is publishing."""
    questions: dict[int, tuple[int, str]] = field(default_factory=dict)
    peeks: "dict[int, asyncio.Future[link.LookupResult]]" = field(default_factory=dict)

    @property
    def has_requests(self) -> bool:
        return bool(self.questions or self.peeks) or any(key < 0 for key in self.readable)

    def current_node(self, state: State) -> Node | None:
        """Return None once this link has been replaced, or its node has ended or been reloaded."""
        node = self.node and state.nodes.get(self.node.id)
        return (
            node
            if node and node.connection_id is not None and node.connection_id == self.token
            else None
        )
