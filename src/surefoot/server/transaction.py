"""What code may use while it runs inside a commit.

Nothing that runs in a transaction may wait on the network, except for the ledger. Messages go into
the outbox, and are sent only after the commit has succeeded.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from math import inf
from typing import TypeVar

from surefoot.core.model.state import State
from surefoot.ledger.load_state import load_state
from surefoot.ledger.save_state import save_state
from surefoot.ledger.writer import LedgerWriter
from surefoot.node.keeper.free_space import Reserve
from surefoot.storage.logs import LogStore

M = TypeVar("M")


class Transaction:
    """The core's state, the ledger, the logs and the outbox, for the length of one round."""

    def __init__(
        self, state: State, ledger: LedgerWriter, logs: LogStore, reserve: Reserve | None = None
    ) -> None:
        self.state = state
        self.ledger = ledger
        self.logs = logs
        self.outbox: list[Callable[[], None]] = []
        self.has_saved_changes = False
        self.next_round_within_seconds = inf
        self.postponed_because: str | None = None
        """Why a node's report could not be saved in this round, and must be sent again."""
        self._reserve = reserve

    def save(self) -> None:
        """Write the core's pending changes to the ledger, so that later queries see them."""
        self.has_saved_changes |= save_state(self.ledger, self.state)

    def send(self, deliver: Callable[[M], None], message: M) -> None:
        """Call `deliver` with a finished message after the commit. If the commit fails, drop it."""
        self.outbox.append(partial(deliver, message))

    def run_next_round_within(self, seconds: float) -> None:
        self.next_round_within_seconds = min(self.next_round_within_seconds, seconds)

    def use_reserve(self) -> None:
        """Release the reserve of disk space, so that this round can commit on a full disk."""
        if self._reserve:
            self._reserve.make_room()

    @contextmanager
    def trial(self) -> Iterator["Transaction"]:
        """Run the block on a copy of the state, and then roll back everything that it wrote."""
        with self.ledger.trial() as ledger:
            state = load_state(ledger, self.state.node_lost_after_seconds, self.state.wall)
            yield Transaction(state, ledger, self.logs)

    def close(self) -> None:
        """Make any later use fail, because a change made outside a round would not be committed."""
        del self.state, self.ledger, self.logs
