"""Decide whose job is placed next, by fair share.

The project with the least use for its weight goes first. Within that project, the user with the
least use goes first. That user's steps are ordered by priority, and then by `batch_fairness`.
"""

from collections.abc import Iterable
from heapq import heapify, heappop, heapreplace

from surefoot.core.model.entities import Step
from surefoot.core.model.state import State
from surefoot.core.model.tenancy import Account
from surefoot.core.tenancy import batch_fairness


class Turns:
    """The order in which waiting steps are tried during one placement pass."""

    def __init__(self, state: State, heads: Iterable[Step]) -> None:
        self._state = state
        self._waiting: dict[Account, list[tuple[tuple[int, float, int], Step]]] = {}
        for step in heads:
            self._waiting.setdefault(step.account, []).append(
                (batch_fairness.rank(state, step), step)
            )
        for steps in self._waiting.values():
            heapify(steps)

    def next(self) -> Step | None:
        waiting, now = self._waiting, self._state.now
        if len(waiting) > 1:
            return waiting[min(waiting, key=lambda account: account.rank(now))][0][1]
        return next(iter(waiting.values()))[0][1] if waiting else None

    def follow(self, step: Step, by: Step | None) -> None:
        """End the turn of `step`, and queue `by` in its place.

        `by` is the step that is now first in the same lane, or None if the lane is empty or
        blocked.
        """
        steps = self._waiting[step.account]
        if by:
            heapreplace(steps, (batch_fairness.rank(self._state, by), by))
        else:
            heappop(steps)
        if not steps:
            del self._waiting[step.account]
