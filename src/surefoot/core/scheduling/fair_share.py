"""Decide whose job is placed next, by fair share.

The project with the least use for its weight goes first. Within that project, the user with the
least use goes first. In a project that is ordered by priority, only the users with the highest
waiting priority are compared. That user's steps are ordered by priority, then by `set --first`, and
then by `batch_fairness`.
"""

from collections.abc import Callable, Iterable
from heapq import heapify, heappop, heapreplace
from math import inf

from surefoot.core.model.entities import Batch, Step
from surefoot.core.model.state import State
from surefoot.core.model.tenancy import Account
from surefoot.core.tenancy import batch_fairness

_Rank = tuple[int, float, int]


def has_priority_over(step: Step, other: Step) -> bool:
    """Return whether `priority` is what puts `step` ahead of `other`."""
    project = step.account.project
    if step.settings.priority <= other.settings.priority or other.account.project is not project:
        return False
    return project.order == "priority" or step.account is other.account


class Turns:
    """The order in which waiting steps are tried during one placement pass."""

    def __init__(
        self, state: State, heads: Iterable[Step], goes_first: Callable[[Step], bool]
    ) -> None:
        self._state = state
        self._goes_first = goes_first
        self._heads = list(heads)
        self._top_priorities: dict[tuple[Batch, Account], int] = {}
        self._waiting: dict[Account, list[tuple[_Rank, Step]]] = {}
        for step in self._heads:
            self._waiting.setdefault(step.account, []).append((self._rank(step), step))
        for steps in self._waiting.values():
            heapify(steps)

    def _rank(self, step: Step) -> _Rank:
        rank = batch_fairness.rank(self._state, step)
        if step.saved.first_at.count and self._goes_first(step):
            # A chosen job takes the place of the most urgent job of its batch.
            return -self._top_priority(step), -inf, step.id
        return rank

    def _top_priority(self, step: Step) -> int:
        top = self._top_priorities
        if not top:
            for head in sorted(self._heads, key=lambda each: each.settings.priority):
                top[head.batch, head.account] = head.settings.priority
        return top[step.batch, step.account]

    def next(self) -> Step | None:
        waiting, now = self._waiting, self._state.now
        if len(waiting) <= 1:
            return next(iter(waiting.values()))[0][1] if waiting else None
        account = min(waiting, key=lambda each: each.rank(now))
        if account.project.order == "priority":
            # A rank begins with the negated priority.
            users = (each for each in waiting if each.project is account.project)
            account = min(users, key=lambda each: (waiting[each][0][0][0], each.rank(now)))
        return waiting[account][0][1]

    def follow(self, step: Step, by: Step | None) -> None:
        """End the turn of `step`, and queue `by` in its place.

        `by` is the step that is now first in the same lane, or None if the lane is empty or
        blocked.
        """
        steps = self._waiting[step.account]
        if by:
            heapreplace(steps, (self._rank(by), by))
        else:
            heappop(steps)
        if not steps:
            del self._waiting[step.account]
