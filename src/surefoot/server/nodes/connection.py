"""The server's state for one link to an agent. All of it is discarded when the link closes."""

import asyncio

import msgspec

from surefoot.core.model.entities import Node
from surefoot.core.model.state import State
from surefoot.protocol import link
from surefoot.protocol.plans import Submitter
from surefoot.server.caller import Caller
from surefoot.spec.settings import Settings

ServerLink = link.Link[link.FromServer, link.FromAgent]


class NodeConnection(msgspec.Struct, eq=False):
    """One open link to a node's agent, with its unsent orders and unanswered requests."""

    agent: ServerLink
    caller: Caller
    node: Node | None = None
    connection_id: int | None = None
    reply: link.Welcome | link.NodeRemoved | None = None
    """The answer to send after this round commits, if the link is still open then."""
    acknowledged: int = 0
    needs_heartbeat_reply: bool = False
    told_to_close: bool = False
    plans: dict[int, tuple[Settings, Submitter]] = {}
    """What the node was last told about each step."""
    unsent: list[link.Order] = []
    readable: dict[int, set[str]] = {}
    """The digests that the node may download.

    A key is an attempt's id, or the negated id of a batch that the node is publishing.
    """
    questions: dict[int, tuple[int, str]] = {}
    peeks: "dict[int, asyncio.Future[link.LookupResult]]" = {}

    @property
    def has_requests(self) -> bool:
        return bool(self.questions or self.peeks) or any(key < 0 for key in self.readable)

    def current_node(self, state: State) -> Node | None:
        """Return this link's node.

        Return None if a newer link has replaced this link, the node has ended, or the state was
        reloaded.
        """
        node = self.node and state.nodes.get(self.node.id)
        return (
            node
            if node
            and node.contact.connection_id is not None
            and node.contact.connection_id == self.connection_id
            else None
        )
