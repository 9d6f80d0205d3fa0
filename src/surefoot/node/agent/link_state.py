"""Decide when spool records go to the server and orders go to the keeper, on one link.

Nothing here waits or reads a clock, so the simulation can run the same code.
"""

from collections.abc import Callable, Sequence
from typing import Protocol

from surefoot.node.agent.translator import Translator, events_of
from surefoot.node.files.attempt_tracker import AttemptTracker
from surefoot.node.keeper.protocol import Message
from surefoot.protocol import link
from surefoot.protocol.resources import Resources


class Spool(Protocol):
    """Read access to a keeper's spool, which is either the real one or a simulated one."""

    def oldest(self) -> int: ...

    def read(self, position: int) -> tuple[list[Message], int]: ...

    def trim(self, position: int) -> None: ...


def recover_ends(spool: Spool, tracker: AttemptTracker, reported: int) -> None:
    """Find the `Ended` events that an earlier agent held back and never delivered.

    The server's position is already past these events, so normal reporting would skip them.
    """
    start = spool.oldest()
    while tracker.staged and start < reported:
        records, end = spool.read(start)
        for event in events_of(records):
            if isinstance(event, link.Ended):
                tracker.filter_event(event, (start, end))
        start = end if records else reported


class LinkState:
    """Passes reports and orders between the keeper and the server while one link is open."""

    def __init__(
        self,
        spool: Spool,
        agent: Translator,
        tracker: AttemptTracker,
        send: Callable[[link.FromAgent], None],
    ) -> None:
        self.keeper_impaired_by: str | None = None
        self._spool = spool
        self._agent = agent
        self._tracker = tracker
        self._send = send
        self._to_keeper: Callable[[list[Message]], None] | None = None
        self._spooled = 0

    def open(
        self, to_keeper: Callable[[list[Message]], None], capacity: Resources, gpus: Sequence[str]
    ) -> None:
        self._to_keeper = to_keeper
        to_keeper(self._agent.opening(capacity, gpus))

    def on_notice(self, spooled: int, impaired_by: str | None) -> None:
        self._spooled, self.keeper_impaired_by = spooled, impaired_by
        self._report_spooled()

    def on_orders(self, orders: link.Orders) -> bool:
        """Apply the server's orders, and return True.

        If the orders are not from the leader that opened this link, ignore them and return False.
        """
        if orders.epoch != self._agent.epoch:
            return False
        self._command(self._agent.on_orders(orders))
        self._spool.trim(self._tracker.spool_needed_from(self._agent.acknowledged))
        self._report_spooled()
        return True

    def pass_on(self) -> None:
        self._command(self._tracker.take_commands())
        for message in self._tracker.take_messages(self._agent.sent):
            self._send(message)

    def wind_up(self) -> bool:
        """Report more of a dead keeper's work, and return whether the server now has all of it."""
        while self._agent.may_report:
            if not self._report():
                self._tracker.let_go_of_unended(but=set())
                self.pass_on()
                return not self._tracker.staged
        return False

    def _command(self, commands: list[Message]) -> None:
        if commands and self._to_keeper:
            self._to_keeper(commands)

    def _report_spooled(self) -> None:
        while self._agent.sent < self._spooled and self._agent.may_report and self._report():
            pass
        self.pass_on()

    def _report(self) -> bool:
        records, end = self._spool.read(self._agent.sent)
        if records:
            self._send(self._agent.report(records, end))
        return bool(records)
