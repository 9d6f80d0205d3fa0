"""Assign ready jobs to nodes.

Projects' guarantees are met first, and then steps take turns. If a step finds no room on its turn,
it reserves what it needs on one node, and later steps get only the rest. So small jobs cannot
starve a large job.

Short jobs are also prefetched: they are sent ahead to wait on full nodes, so that a free slot does
not have to wait for a commit.
"""

from collections import deque
from collections.abc import Callable, Iterable
from functools import partial
from math import ceil, inf

import msgspec

from surefoot.core.health import quarantine
from surefoot.core.jobs import attempts
from surefoot.core.jobs.constraints import common_to_jobs, constraints_of_job
from surefoot.core.model.entities import Attempt, BlockedReason, Job, Node, Step
from surefoot.core.model.jobs_by_size import ANY_ROOM, JobsBySize, Size
from surefoot.core.model.nodes import Constraints
from surefoot.core.model.state import State
from surefoot.core.model.statuses import READY
from surefoot.core.model.tenancy import SHORT_JOB_SECONDS, Limit
from surefoot.core.scheduling import rooms
from surefoot.core.scheduling.fair_share import Turns
from surefoot.core.scheduling.preemption import Preemption
from surefoot.core.tenancy import batch_fairness, quotas
from surefoot.protocol.resources import Resources
from surefoot.protocol.states import Reason

_WORK_AHEAD_SECONDS = 0.2
_TURN_SECONDS = 0.02
_MAX_AHEAD_PER_SLOT = 160
_MOST_STEPS_COMPARED = 100
_Shape = tuple[Resources, Constraints]


def place(state: State) -> None:
    placement_pass = _PlacementPass(state)
    for project in (each for each in state.projects.values() if each.allotments):
        for pool in (pool for pool in project.allotments if project.below_guarantee(pool) > 0):
            heads = (step for step in state.queue.heads() if step.batch.account.project is project)
            _take_turns(state, heads, partial(placement_pass.place_guaranteed, pool))
    _take_turns(state, state.queue.heads(), placement_pass.place_next)
    placement_pass.take_back_for_idle_nodes()
    placement_pass.take_back_from_impaired_nodes()


def _take_turns(
    state: State, heads: Iterable[Step], place_one: Callable[[Step], BlockedReason | None]
) -> None:
    turns = Turns(state, heads)
    while step := turns.next():
        lane = step.lane
        assert lane
        lane.blocked_by = place_one(step)
        turns.follow(step, state.queue.head_of(lane) if lane.blocked_by is None else None)


def _depth_ahead(step: Step) -> int:
    """Return how many of a step's jobs may be prefetched for each slot, if it has no limit."""
    settings = step.settings
    must_start_when_told = (
        settings.on_lost == "fail"
        or settings.max_failures
        or settings.queue_timeout_seconds
        or settings.limits
        or any(group.limits.max_failures for group in step.groups)
        or step.batch.account.project.allotments
        or step.batch.account.project.budget_state != "ok"
    )
    if (
        must_start_when_told
        or not step.hints.typical_seconds
        or step.hints.typical_seconds > SHORT_JOB_SECONDS
    ):
        return 0
    return min(_MAX_AHEAD_PER_SLOT, ceil(_WORK_AHEAD_SECONDS / step.hints.typical_seconds))


def _could_exceed(state: State, limit: int, steps: list[Step]) -> bool:
    """Say whether the nodes might have room for more than `limit` of these steps' jobs at once."""
    if state.pools or len(steps) > _MOST_STEPS_COMPARED or len(state.nodes) > limit:
        return True
    live = [step.settings for step in steps if step.unfinished]
    if any(settings.per_job for settings in live):
        return True
    # A job keeps the CPUs that it was assigned, even if its step has been given more since.
    assigned = (job.attempt for step in steps for job in step.jobs.values())
    least = min(
        *(settings.millicpus for settings in live),
        *(attempt.demand.millicpus for attempt in assigned if attempt),
        inf,
    )
    return sum(node.capacity.millicpus // least for node in state.nodes.values()) > limit


def _jobs_in_a_turn(step: Step) -> int:
    """Return how many jobs to prefetch to one node in one turn.

    Very short jobs are sent several at a time. The number shrinks as the step runs out of jobs, so
    that one node does not take all of the last jobs.
    """
    by_time = int(_TURN_SECONDS / (step.hints.typical_seconds or _TURN_SECONDS))
    return max(1, min(by_time, step.saved.spans[READY].count // _MAX_AHEAD_PER_SLOT))


def _lets_later_jobs_pass(blocked: BlockedReason) -> bool:
    """Return whether other jobs of a step may start while its first job waits for this reason.

    Nothing is reserved under a ceiling, so narrow jobs would keep a wide job waiting there. And a
    retry that avoids a suspect node holds up its step on purpose.
    """
    avoids_nodes = blocked.constraints and blocked.constraints.avoided_nodes
    return blocked.reason is not Reason.CEILING and not avoids_nodes


class _Search(msgspec.Struct):
    """How far one pass has got in placing a step's jobs that have resources of their own."""

    largest_rooms: list[Size]
    nodes: deque[Node]
    """The nodes on which one of the jobs may still fit."""
    blocked: BlockedReason | None = None
    """Why the first job that could run on some node has to wait."""


class _PlacementPass:
    """One round of placing jobs.

    Free room only shrinks during a pass, so a node that cannot fit a shape is not checked again for
    that shape.
    """

    def __init__(self, state: State) -> None:
        self._state = state
        self._working = [node for node in state.nodes.values() if node.accepts_jobs]
        self._working.sort(key=lambda node: node.contact.impaired_by is not None)
        self._nodes: dict[Constraints, list[Node]] = {}
        self._with_room: dict[_Shape, deque[Node]] = {}
        self._with_room_ahead: dict[tuple[_Shape, int], deque[tuple[Node, int]]] = {}
        self._kept: dict[Node, Resources] = {}
        self._kept_for: dict[Node, Step] = {}
        self._blocked: dict[_Shape, BlockedReason] = {}
        self._awaited: set[Limit] = set()
        """Limits that an earlier step is waiting for, which later steps may not take.

        Otherwise jobs that need one unit could starve a job that needs five.
        """
        self._is_limited: dict[Step, bool] = {}
        self._preemptions: dict[str, Preemption] = {}
        self._searches: dict[tuple[JobsBySize, str | None], _Search] = {}

    def place_guaranteed(self, pool: str, step: Step) -> BlockedReason | None:
        """Place a job within its project's guarantee, or preempt other jobs to make room."""
        project, state = step.batch.account.project, self._state
        demand = step.demand(step.first_in(step.queue.requeued))
        preemption = self._preemptions.get(pool)
        owed = project.below_guarantee(pool) - (preemption.claimed[project] if preemption else 0)
        is_too_wide = owed <= 0 if step.queue.by_size else demand.millicpus > owed
        if is_too_wide or step.settings.pool not in (None, pool):
            return BlockedReason(Reason.NODES_BUSY, demand)
        blocked = self.place_next(step, pool, owed)
        if blocked is None:
            # The placed job makes the preemption's count of free room out of date.
            self._preemptions.pop(pool, None)
        elif (
            blocked.reason in (Reason.NODES_BUSY, Reason.BEHIND_OTHER_WORK) and blocked.constraints
        ):
            if preemption is None:
                preemption = self._preemptions[pool] = Preemption(state, pool)
            # If the jobs differ, only the size of the first one is known.
            alike = 1 if step.queue.by_size else step.queued
            jobs = min(owed // blocked.demand.millicpus, alike, *quotas.headroom(state, step))
            for _ in range(jobs):
                if not (
                    node := preemption.make_room(
                        step, blocked.demand, self._suiting(blocked.constraints)
                    )
                ):
                    break
                # Reserve the room. Otherwise the room that one preempted job frees would be filled
                # again before the next preempted job had stopped.
                self._kept[node] = self._kept.get(node, Resources()) + blocked.demand
        return blocked

    def place_next(
        self, step: Step, pool: str | None = None, most_millicpus: float = inf
    ) -> BlockedReason | None:
        if step.batch.account.project.budget_state == "spent":
            return BlockedReason(Reason.BUDGET, step.demand())
        if self._has_binding_limit(step):
            limit = step.settings.max_parallel
            if limit and step.derived.assigned >= limit:
                return BlockedReason(Reason.MAX_PARALLEL, step.demand())
            for group in step.groups:
                if group.limits.max_parallel and group.assigned >= group.limits.max_parallel:
                    return BlockedReason(Reason.MAX_PARALLEL, step.demand(), group=group)
        if step.settings.limits and (named_limit := self._limit_in_the_way(step)):
            return BlockedReason(Reason.LIMIT, step.demand(), limit=named_limit)
        job = step.first_in(step.queue.requeued)
        blocked = None
        if step.queue.by_size:
            for needs_on_demand_node in sorted(step.queue.by_size):
                blocked = self._place_by_size(step, needs_on_demand_node, pool, most_millicpus)
                if blocked is None:
                    return None
        elif step.has_constrained_jobs:
            for constrained in step.constrained_jobs():
                blocked = self._place(
                    step, constrained, constraints_of_job(self._state, constrained), pool
                )
                if blocked is None:
                    return None
        if blocked and not (job or step.saved.spans[READY]):
            return blocked
        return self._place(step, job, step.constraints, pool)

    def _has_binding_limit(self, step: Step) -> bool:
        """Say whether `max_parallel` must be enforced by counting the step's assigned jobs.

        That rules out prefetching. It is not necessary if the nodes could not exceed the limit.
        """
        if not (step.settings.max_parallel or step.groups):
            return False
        if step not in self._is_limited:
            limits = [(step.settings.max_parallel, [step])]
            limits += ((group.limits.max_parallel, group.steps) for group in step.groups)
            self._is_limited[step] = not _depth_ahead(step) or any(
                limit and _could_exceed(self._state, limit, steps) for limit, steps in limits
            )
        return self._is_limited[step]

    def _place_by_size(
        self, step: Step, needs_on_demand_node: bool, pool: str | None, most_millicpus: float
    ) -> BlockedReason | None:
        """Place one of the jobs that have resources of their own.

        The first job that is not too large for every node has the turn. If it has to wait, it
        reserves its room as any job does, and later jobs may use the room that is left.
        """
        state, project = self._state, step.batch.account.project
        jobs = step.queue.by_size[needs_on_demand_node]
        if (search := self._searches.get((jobs, pool))) is None:
            common = common_to_jobs(state, step, needs_on_demand_node)
            common = common._replace(pool=pool) if pool else common
            nodes = self._suiting(quotas.with_quotas(state, step, Resources(), common))
            search = _Search(rooms.largest_rooms(nodes, project), deque(nodes))
            self._searches[jobs, pool] = search

        def place_at(position: int) -> BlockedReason | None:
            job = step.jobs[position]
            if step.demand(job).millicpus > most_millicpus:
                return BlockedReason(Reason.NODES_BUSY, step.demand(job))
            return self._place(step, job, constraints_of_job(state, job), pool)

        if search.blocked is None:
            first = jobs.first_that_fits(search.largest_rooms)
            if first is None:  # Try a job anyway, to learn what rules out the nodes.
                first = jobs.first_that_fits([ANY_ROOM]) or 0
            search.blocked = place_at(first)
            if search.blocked is None:
                return None
        if not _lets_later_jobs_pass(search.blocked):
            return search.blocked
        while search.nodes:
            node = search.nodes[0]
            room = rooms.free_room(node, self._free_on(node), project, most_millicpus)
            position = jobs.first_that_fits([room])
            if position is not None and place_at(position) is None:
                return None
            search.nodes.popleft()
        return search.blocked

    def _limit_in_the_way(self, step: Step) -> Limit | None:
        amounts = dict(quotas.limits_of(self._state, step))
        limit = quotas.exhausted(self._state, step)
        # A job that needs more than the whole limit can never start, so it must not block others.
        if limit and amounts[limit] <= limit.count:
            self._awaited.add(limit)
        return limit or next((each for each in amounts if each in self._awaited), None)

    def _place(
        self, step: Step, job: Job | None, constraints: Constraints, pool: str | None
    ) -> BlockedReason | None:
        demand = step.demand(job)
        constraints = quotas.with_quotas(
            self._state, step, demand, constraints._replace(pool=pool) if pool else constraints
        )
        if job and job.failed_on and (elsewhere := quarantine.avoiding_suspects(job, constraints)):
            if self._put(step, job, (demand, elsewhere)):
                return None
            if quarantine.should_wait(self._state, job, demand, elsewhere):
                return self._block(step, (demand, elsewhere))
        shape = demand, constraints
        return None if self._put(step, job, shape) else self._block(step, shape)

    def _put(self, step: Step, job: Job | None, shape: _Shape) -> bool:
        demand = shape[0]
        if shape in self._blocked:
            return False
        if node := self._find_room(shape):
            if step.hints.large_inputs:
                node = self._nearest(step, job, shape)
            self._assign(step, job, node, demand)
            return True
        depth = 0 if self._has_binding_limit(step) else _depth_ahead(step)
        node, room = self._find_room_ahead(shape, depth)
        if node:
            run = 1 if job else min(room, _jobs_in_a_turn(step))
            for _ in range(run):
                self._assign(step, job, node, demand).prefetched_at = self._state.now
        return node is not None

    def _suiting(self, constraints: Constraints) -> list[Node]:
        if constraints not in self._nodes:
            self._nodes[constraints] = [
                node for node in self._working if not node.unmet_constraint(constraints)
            ]
        return self._nodes[constraints]

    def _free_on(self, node: Node) -> Resources:
        free = node.capacity - node.derived.reserved
        return free - self._kept[node] if node in self._kept else free

    def _has_room(self, node: Node, demand: Resources) -> bool:
        return demand.fits_in(self._free_on(node))

    def _find_room(self, shape: _Shape) -> Node | None:
        if shape not in self._with_room:
            self._with_room[shape] = deque(self._suiting(shape[1]))
        nodes = self._with_room[shape]
        while nodes and not self._has_room(nodes[0], shape[0]):
            nodes.popleft()
        return nodes[0] if nodes else None

    def _nearest(self, step: Step, job: Job | None, shape: _Shape) -> Node:
        """Among the nodes with room, choose the node that has cached the most of the
        job's inputs.
        """
        sizes = step.hints.large_inputs.get(
            job.position if job else step.saved.spans[READY].first(), {}
        )
        nodes = (node for node in self._with_room[shape] if self._has_room(node, shape[0]))

        def preference(node: Node) -> tuple[bool, int]:
            cached_bytes = sum(sizes[each] for each in node.hints.cached.intersection(sizes))
            return node.contact.impaired_by is None, cached_bytes

        return max(nodes, key=preference)

    def _find_room_ahead(self, shape: _Shape, depth: int) -> tuple[Node | None, int]:
        """Find a node to prefetch jobs to. Return the node and how many more jobs it may hold."""
        if not depth:
            return None, 0
        if (shape, depth) not in self._with_room_ahead:
            limits = (
                (n, shape[0].copies_in(n.capacity) * (1 + depth)) for n in self._suiting(shape[1])
            )
            self._with_room_ahead[shape, depth] = deque(limits)
        nodes = self._with_room_ahead[shape, depth]
        while nodes:
            node, limit = nodes[0]
            if (
                len(node.attempts) < limit
                and node not in self._kept
                and not node.contact.impaired_by
            ):
                nodes.rotate(-1)
                return node, limit - len(node.attempts)
            nodes.popleft()
        return None, 0

    def _block(self, step: Step, shape: _Shape) -> BlockedReason:
        if shape in self._blocked:
            return self._blocked[shape]
        demand, constraints = shape
        large_enough = [
            node for node in self._suiting(constraints) if demand.fits_in(node.capacity)
        ]
        if not large_enough:
            reason = Reason.NO_NODE_FITS if self._working else Reason.NO_NODES
            open_constraints = constraints._replace(pools_at_ceiling=(), only_nodes=None)
            if open_constraints != constraints and any(
                demand.fits_in(n.capacity) for n in self._suiting(open_constraints)
            ):
                reason = Reason.CEILING if constraints.pools_at_ceiling else Reason.LIMIT
            return self._blocked.setdefault(
                shape, BlockedReason(reason, demand, constraints=constraints)
            )
        node = max(
            large_enough,
            key=lambda n: (
                n not in self._kept,
                n.capacity.millicpus - n.derived.reserved.millicpus,
            ),
        )
        for attempt in node.attempts.values():
            other = attempt.job.step
            is_less_urgent = other.settings.priority < step.settings.priority
            if (
                is_less_urgent
                and other.account is step.account
                and attempt.prefetched_at is not None
            ):
                attempts.recall(self._state, attempt)
        self._kept[node] = self._kept.get(node, Resources()) + demand
        first = self._kept_for.setdefault(node, step)
        self._blocked[shape] = BlockedReason(
            Reason.BEHIND_OTHER_WORK, demand, first, constraints=constraints
        )
        return (
            BlockedReason(Reason.NODES_BUSY, demand, constraints=constraints)
            if first is step
            else self._blocked[shape]
        )

    def take_back_for_idle_nodes(self) -> None:
        """Recall prefetched jobs from full nodes when another node has nothing to do."""
        nodes = self._working
        idle = [node for node in nodes if not node.attempts and node not in self._kept]
        if idle:
            for node in nodes:
                held = [each for each in node.attempts.values() if each.prefetched_at is not None]
                if held and not any(each.recalled for each in held):
                    demand, constraints = self._shape_of(held[-1])
                    if any(other.suits(demand, constraints) for other in idle):
                        for attempt in held[len(held) // 2 :]:
                            attempts.recall(self._state, attempt)

    def take_back_from_impaired_nodes(self) -> None:
        """Recall jobs that a node cannot start, as on a full disk, if another node has room."""
        for node in (each for each in self._working if each.contact.impaired_by):
            for attempt in node.attempts.values():
                if attempt.started_at is None and not attempt.recalled:
                    other = self._find_room(self._shape_of(attempt))
                    # Impaired nodes are sorted last, so one is found only if no healthy node has
                    # room.
                    if other and not other.contact.impaired_by:
                        attempts.recall(self._state, attempt)

    def _shape_of(self, attempt: Attempt) -> _Shape:
        job, demand = attempt.job, attempt.demand
        constraints = constraints_of_job(self._state, job)
        constraints = quarantine.avoiding_suspects(job, constraints) or constraints
        return demand, quotas.with_quotas(self._state, job.step, demand, constraints)

    def _assign(self, step: Step, job: Job | None, node: Node, demand: Resources) -> Attempt:
        state = self._state
        if job is None:
            job = Job(step, step.saved.spans[READY].pop_first())
            step.jobs[job.position] = job
        if step.hints.large_inputs:
            step.hints.large_inputs.pop(job.position, None)
        job.attempts_made += 1
        attempt = Attempt(state.next_id(), job, node, job.attempts_made, demand)
        state.attach(attempt)
        batch_fairness.on_assigned(state, attempt)
        state.touch(step)
        state.changes.jobs[job] = None
        state.changes.assigned.append(attempt)
        state.effects.starts.append(attempt)
        return attempt
