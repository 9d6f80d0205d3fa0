"""Keep out a node whose messages make rounds fail.

A failed round drops every link, and a node sends the same again until it is acknowledged. Left
alone, one such message would stop the whole server for good.
"""

from collections import Counter

from surefoot.core.model.state import State
from surefoot.errors import SurefootError

_STRIKES = 3


class FaultyNodes:
    def __init__(self) -> None:
        self._strikes: Counter[str] = Counter()
        self._unrecorded: dict[str, str] = {}

    def note(self, node: str, error: Exception) -> None:
        if not isinstance(error, SurefootError | OSError):  # Those are the ledger's or the disk's.
            self._strikes[node] += 1
            self._unrecorded[node] = ascii(error)[:200]

    def keeps_out(self, state: State, node: str) -> bool:
        """Only until it has been lost: its jobs have moved on by then, so its news is ignored."""
        if node not in state.nodes:
            del self._strikes[node]
            self._unrecorded.pop(node, None)
        if self._strikes[node] < _STRIKES:
            return False
        if cause := self._unrecorded.pop(node, None):
            state.record_node(state.nodes[node], "refused", f"its reports keep failing: {cause}")
        return True
