"""Whose job is placed next: the project that has least for its weight, and its user who has least.

Priority, and then each batch's own fair turn, order the steps within that one account.
"""

from collections.abc import Iterable
from heapq import heapify, heappop, heapreplace

from surefoot.core.model.jobs import Step
from surefoot.core.model.state import State
from surefoot.core.model.tenancy import Account
from surefoot.core.scheduling import batch_fairness


class Turns:
    def __init__(self, state: State, heads: Iterable[Step]) -> None:
        self._state = state
        self._waiting: dict[Account, list[tuple[tuple[int, float, int], Step]]] = {}
        for step in heads:
            self._waiting.setdefault(step.batch.account, []).append(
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
        """`step` has had its turn. `by` is what heads its lane now, if that may go on."""
        steps = self._waiting[step.batch.account]
        if by:
            heapreplace(steps, (batch_fairness.rank(self._state, by), by))
        else:
            heappop(steps)
        if not steps:
            del self._waiting[step.batch.account]
