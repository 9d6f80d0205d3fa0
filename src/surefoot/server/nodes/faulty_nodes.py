"""Refuse a node whose messages make rounds fail.

A failed round drops every link, and a node sends a message again until it is acknowledged. Without
this check, one bad message would stop the whole server permanently.
"""

from collections import Counter

from surefoot.core.model.state import State
from surefoot.errors import SurefootError

_STRIKES = 3


class FaultyNodes:
    """Counts the failed rounds that each node has caused, and says which nodes to refuse."""

    def __init__(self) -> None:
        self._strikes: Counter[str] = Counter()
        self._unrecorded: dict[str, str] = {}

    def note(self, node: str, error: Exception) -> None:
        # Those two kinds of error come from the ledger or the disk, not from the node.
        if not isinstance(error, SurefootError | OSError):
            self._strikes[node] += 1
            self._unrecorded[node] = ascii(error)[:200]

    def refuses(self, state: State, node: str) -> bool:
        """Return whether to refuse this node's link.

        A node is refused only until it is declared lost. Its jobs have been taken from it by then,
        so its reports are ignored.
        """
        if node not in state.nodes:
            del self._strikes[node]
            self._unrecorded.pop(node, None)
        if self._strikes[node] < _STRIKES:
            return False
        if cause := self._unrecorded.pop(node, None):
            state.record_node(
                state.nodes[node],
                "refused",
                f"the server keeps failing to process its reports: {cause}",
            )
        return True
