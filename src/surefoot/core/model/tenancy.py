"""Projects, their users' accounts, and named limits, with what each is using."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field
from math import exp
from typing import TYPE_CHECKING

from surefoot.protocol.projects import Allotment, Budget, BudgetState, LimitKind

if TYPE_CHECKING:
    from surefoot.core.model.jobs import Attempt

SHORT_JOB_SECONDS = 1.0
_MEMORY_SECONDS = 60.0


@dataclass(slots=True)
class ResourceUse:
    """Recent use in millicpus: what is held now, and a decaying average of what was held."""

    held: float = 0.0
    average: float = 0.0
    at: float = 0.0

    def change(self, now: float, held: float = 0.0, average: float = 0.0) -> None:
        if now != self.at:
            self.average += (self.held - self.average) * (
                1 - exp((self.at - now) / _MEMORY_SECONDS)
            )
            self.at = now
        self.held += held
        self.average += average

    def score(self, now: float) -> float:
        """Return the usage score for fair share. The lowest score gets the next slot.

        Counting what is held now gives a newcomer the next slot. Counting the average makes users
        take turns when there are only a few slots.
        """
        self.change(now)
        return self.held + self.average


@dataclass(slots=True, eq=False, repr=False)
class Project:
    """A project's weight, quotas and budget, with what it is using and has spent."""

    name: str
    weight: int = 1
    allotments: dict[str, Allotment] = field(default_factory=dict)
    """The project's guarantee, ceiling and reservation in each pool, by pool name."""
    use: ResourceUse = field(default_factory=ResourceUse)
    millicpus_in: Counter[str] = field(default_factory=Counter)
    accounts: dict[str, Account] = field(default_factory=dict)
    budget: Budget | None = None
    budget_state: BudgetState = "ok"
    first_day: int = 0
    """The first day of the budget's current period."""
    spent_on: Counter[int] = field(default_factory=Counter)
    """The cost of ended attempts, by day. It is kept only while the project has a budget."""
    accruing: int = 0

    @property
    def spent(self) -> int:
        days = self.spent_on.items()
        return self.accruing + sum(cost for day, cost in days if day >= self.first_day)

    def account(self, user: str) -> Account:
        return self.accounts.get(user) or self.accounts.setdefault(user, Account(self, user))

    def below_guarantee(self, pool: str) -> int:
        """Return how many millicpus the project is below its guarantee, or a negative number if
        above.
        """
        allotment = self.allotments.get(pool)
        return (allotment.guarantee_millicpus if allotment else 0) - self.millicpus_in[pool]

    def below_ceilings(self) -> dict[str, int]:
        return {
            pool: each.ceiling_millicpus - self.millicpus_in[pool]
            for pool, each in self.allotments.items()
            if each.ceiling_millicpus is not None
        }


@dataclass(slots=True, eq=False, repr=False)
class Account:
    """The fair-share usage of one user within one project."""

    project: Project
    user: str
    use: ResourceUse = field(default_factory=ResourceUse)

    def rank(self, now: float) -> tuple[float, float]:
        return self.project.use.score(now) / self.project.weight, self.use.score(now)

    def take(self, attempt: Attempt, now: float) -> None:
        """Count a new attempt as usage by this user and project.

        The attempt's size is the largest share that it takes of any of the node's resources,
        multiplied by the node's CPUs. A short job is charged for its run time instead, because it
        may only be waiting on its node.
        """
        seconds = attempt.job.step.typical_seconds
        is_short = seconds is not None and seconds <= SHORT_JOB_SECONDS
        size = attempt.share * attempt.node.capacity.millicpus
        attempt.pledge = size * (seconds or 0) / _MEMORY_SECONDS if is_short else size
        attempt.is_short = is_short
        self._change(attempt, now, 1, 0.0)

    def give_back(self, attempt: Attempt, now: float) -> None:
        seconds = (attempt.ending.seconds or 0.0) if attempt.is_short and attempt.ending else 0.0
        size = attempt.share * attempt.node.capacity.millicpus
        # The factor is 2 because a long job counts twice: in `held` and in `average`.
        self._change(attempt, now, -1, 2 * size * min(1.0, seconds / _MEMORY_SECONDS))

    def _change(self, attempt: Attempt, now: float, sign: int, average: float) -> None:
        self.use.change(now, sign * attempt.pledge, average)
        self.project.use.change(now, sign * attempt.pledge, average)
        self.project.millicpus_in[attempt.node.pool] += sign * attempt.demand.millicpus


@dataclass(slots=True, eq=False, repr=False)
class Limit:
    """A named limit that steps share. It counts either the units that jobs hold, or their nodes."""

    name: str
    count: int
    per: LimitKind
    held_on: Counter[str] = field(default_factory=Counter)
    """The amount held on each node. A node that holds nothing has no entry."""

    @property
    def used(self) -> int:
        return len(self.held_on) if self.per == "node" else self.held_on.total()

    def change(self, node: str, amount: int) -> None:
        self.held_on[node] += amount
        if not self.held_on[node]:
            del self.held_on[node]
