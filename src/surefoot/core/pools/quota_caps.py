"""Keep the autoscaler from launching nodes for jobs that a ceiling or a limit would block."""

from collections import Counter

from surefoot.core.model.entities import Node, Step
from surefoot.core.model.state import State
from surefoot.core.model.tenancy import Limit, Project
from surefoot.core.tenancy import quotas


class QuotaCaps:
    """Track how much of each ceiling and per-node limit one scaling plan has used so far."""

    def __init__(self, state: State) -> None:
        self._state = state
        self._millicpus: Counter[tuple[Project, str]] = Counter()
        self._new_holders: dict[Limit, set[object]] = {}

    def _node_limits(self, step: Step, node: Node, room: object) -> list[Limit]:
        """List the step's per-node limits that this node does not hold yet."""
        limits = (limit for limit, _ in quotas.limits_of(self._state, step) if limit.per == "node")
        return [
            limit
            for limit in limits
            if node.id not in limit.held_on and room not in self._new_holders.get(limit, ())
        ]

    def most(self, step: Step, millicpus: int, node: Node, room: object, slots: int) -> int:
        project = step.batch.account.project
        for limit in self._node_limits(step, node, room):
            if limit.used + len(self._new_holders.get(limit, ())) >= limit.count:
                return 0
        if (left := project.below_ceilings().get(node.pool)) is None:
            return slots
        return min(slots, (left - self._millicpus[project, node.pool]) // millicpus)

    def give(self, step: Step, millicpus: int, node: Node, room: object) -> None:
        self._millicpus[step.batch.account.project, node.pool] += millicpus
        for limit in self._node_limits(step, node, room):
            self._new_holders.setdefault(limit, set()).add(room)
