"""Find the steps and the jobs that selectors match, across batches.

Results are ranges of positions, so a billion queued jobs cost as little as ten. Nothing here knows
who is asking: the caller says which projects may be searched.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from fnmatch import fnmatchcase
from math import inf
from typing import NamedTuple

from surefoot.core.model.intervals import Intervals
from surefoot.core.model.statuses import VACANT, JobStatus
from surefoot.errors import NotFound
from surefoot.ledger import job_queries
from surefoot.ledger.addresses import JobRange, Scope, join_nearby, narrowed, resolve, whole_batch
from surefoot.ledger.causes import positions_with_cause
from surefoot.ledger.reader import LedgerReader
from surefoot.ledger.tables.batches import BatchRow
from surefoot.ledger.tables.steps import StepRow
from surefoot.protocol.causes import CauseId
from surefoot.protocol.states import UNFINISHED, UNSUCCESSFUL, JobState, Reason
from surefoot.spec.edges import runs_of

WITH_RECORDED_ENDINGS = (*UNSUCCESSFUL, JobState.OMITTED)
"""The states for which the table `job_ending` says when each job reached the state."""
_BEFORE_EVERYTHING = -1e18


class Selector(NamedTuple):
    """What to look for. A job must match every field that is given."""

    allows_project: Callable[[str], bool] = lambda _: True
    addresses: Sequence[str] = ()
    where: Sequence[str] = ()
    user: str | None = None
    project: str | None = None
    name: str | None = None
    nodes: Collection[str] | None = None
    states: Sequence[JobState] = ()
    cause: CauseId | None = None
    since: float = -inf
    before: float = inf
    newest_batch: int | None = None
    """If this is given, a search starts at this batch and goes on to the older ones."""

    def in_order(self, batches: Iterable[int]) -> list[int]:
        if self.newest_batch is None:
            return sorted(batches)
        return sorted((each for each in batches if each <= self.newest_batch), reverse=True)

    @property
    def has_times(self) -> bool:
        return (self.since, self.before) != (-inf, inf)

    def is_in_time(self, at: float) -> bool:
        return self.since <= at < self.before

    def matches_batch(self, batch: BatchRow) -> bool:
        return (
            self.allows_project(batch.project)
            and self.project in (None, batch.project)
            and (self.name is None or fnmatchcase(batch.name, self.name))
        )


class SearchedStep(NamedTuple):
    """The jobs of one step that are left by the addresses, `where`, user, project and name."""

    batch: BatchRow
    step: StepRow
    positions: Intervals
    is_named: bool = True
    """False if the step was reached only as a part of a group, or of a batch of several steps."""

    def parts(self) -> Iterator[JobRange]:
        return (JobRange(self.step, positions) for positions in self.positions)


class MatchingJobs(NamedTuple):
    """Consecutive jobs of a step that match a selector, and are in one state."""

    positions: range
    state: JobState
    ended_at: float | None = None
    """Known only for the states in `WITH_RECORDED_ENDINGS`."""


def search(ledger: LedgerReader, selector: Selector) -> Iterator[list[SearchedStep]]:
    """Yield the steps that may have matching jobs, one batch at a time, oldest first by default."""
    find = _addressed if selector.addresses else _candidates
    for scopes in find(ledger, selector):
        if steps := steps_in(ledger, selector, scopes):
            yield steps


def _addressed(ledger: LedgerReader, selector: Selector) -> Iterator[list[Scope]]:
    by_batch = defaultdict(list)
    for address in selector.addresses:
        scope = resolve(ledger, address)
        if selector.matches_batch(scope.batch):
            by_batch[scope.batch.id].append(scope)
    return (by_batch[batch] for batch in selector.in_order(by_batch))


def _candidates(ledger: LedgerReader, selector: Selector) -> Iterator[list[Scope]]:
    """Yield the scopes to search. With `since`, nothing that ended earlier is read."""
    states = selector.states or list(JobState)
    with_endings: defaultdict[int, dict[int, StepRow]] = defaultdict(dict)
    if all(state in UNFINISHED for state in states):
        whole = ledger.batches.live()
    elif selector.since == -inf:
        whole = ledger.batches.all()
    else:
        recorded = [state for state in states if state in WITH_RECORDED_ENDINGS]
        whole = [] if recorded == [*states] else ledger.selection.batches_live_since(selector.since)
        for state in recorded:
            for step in ledger.selection.steps_with_endings(state, selector.since):
                row = ledger.steps.get(step)
                with_endings[row.batch][step] = row
    by_id = {batch.id: batch for batch in whole}
    for id_ in selector.in_order({*by_id, *with_endings}):
        batch = by_id.get(id_) or ledger.batches.get(id_)
        if batch is None or not selector.matches_batch(batch):
            continue
        if id_ in by_id:
            yield [whole_batch(ledger, batch)]
        else:
            parts = [JobRange(step, range(step.total)) for step in with_endings[id_].values()]
            yield [Scope(str(id_), batch, parts)]


def steps_in(
    ledger: LedgerReader, selector: Selector, scopes: Iterable[Scope]
) -> list[SearchedStep]:
    """Apply `user` and `where` to some scopes of one batch, and merge the scopes that overlap."""
    found: dict[int, SearchedStep] = {}
    for scope in scopes:
        parts = [part for part in scope.parts if selector.user in (None, part.step.submitter)]
        try:
            left = narrowed(ledger, scope._replace(parts=parts), selector.where)
        except NotFound:
            continue  # Among several batches, some are expected to lack the value.
        for step, positions in left.parts:
            known = found.get(step.id) or SearchedStep(scope.batch, step, Intervals(), False)
            known.positions.add(positions)
            found[step.id] = known._replace(is_named=known.is_named or left.group is None)
    return [found[step] for step in sorted(found)]


def matching_jobs(
    ledger: LedgerReader, selector: Selector, searched: SearchedStep
) -> list[MatchingJobs]:
    """Apply the states, the nodes and the times to a step's jobs. List the matches by position."""
    found: list[MatchingJobs] = []
    for state in selector.states or JobState:
        if not searched.step.count(state) or (selector.cause and state not in UNSUCCESSFUL):
            continue
        if state in WITH_RECORDED_ENDINGS:
            found += _by_endings(ledger, selector, searched, state)
        else:
            found += _by_attempts(ledger, selector, searched, state)
    return sorted(found, key=lambda jobs: jobs.positions.start)


def _by_endings(
    ledger: LedgerReader, selector: Selector, searched: SearchedStep, state: JobState
) -> Iterator[MatchingJobs]:
    step = searched.step
    endings = list(
        ledger.selection.endings(step.id, state, max(selector.since, _BEFORE_EVERYTHING))
    )
    # Starting from the endings means that a step's older failures are never read.
    ended = Intervals(range(each.start, each.stop) for each in reversed(endings))
    parts = (JobRange(step, both) for run in searched.positions for both in ended.within(run))
    left = positions_in_state(ledger, parts, state)
    if state is JobState.OMITTED:
        left = without_vacant(ledger, step, left)
    if selector.cause:
        left = positions_with_cause(ledger, (JobRange(step, each) for each in left), selector.cause)
    if selector.nodes is not None:
        left = positions_on_nodes(ledger, step, left, selector.nodes)
    for ending in endings:
        for positions in left.remove(range(ending.start, ending.stop)):
            if ending.at < selector.before:
                yield MatchingJobs(positions, state, ending.at)


def without_vacant(ledger: LedgerReader, step: StepRow, positions: Iterable[range]) -> Intervals:
    """Leave out the vacant positions that are not shown as jobs."""
    left = Intervals(positions)
    if job_queries.hidden_positions(ledger, step):
        for status, run in job_queries.spans(ledger, JobRange(step, range(step.total))):
            if status in VACANT:
                left.remove(run)
    return left


def _by_attempts(
    ledger: LedgerReader, selector: Selector, searched: SearchedStep, state: JobState
) -> Iterator[MatchingJobs]:
    step, is_queued = searched.step, state in (JobState.WAITING, JobState.READY)
    left = positions_in_state(ledger, searched.parts(), state)
    found = Intervals()
    if not is_queued and (selector.nodes is not None or selector.has_times):
        for positions in list(left):
            for attempt in ledger.selection.last_attempts(step.id, positions):
                job = range(attempt.position, attempt.position + 1)
                left.remove(job)
                is_on_node = selector.nodes is None or attempt.node in selector.nodes
                if is_on_node and selector.is_in_time(attempt.at):
                    found.add(job)
    # The remaining jobs are queued or cached. They are on no node, and have their batch's time.
    if selector.nodes is None and selector.is_in_time(searched.batch.submitted_at):
        found.update(left)
    return (MatchingJobs(positions, state) for positions in found)


def positions_in_state(
    ledger: LedgerReader, parts: Iterable[JobRange], state: JobState, reason: Reason | None = None
) -> Intervals:
    """Find the jobs in `state` among some parts of one step, perhaps only those with `reason`."""
    found = Intervals()
    for covering, wanted in join_nearby(parts):
        in_state = _positions_in_state(ledger, covering, state, reason)
        found.update(both for positions in wanted for both in in_state.within(positions))
    return found


def _positions_in_state(
    ledger: LedgerReader, part: JobRange, state: JobState, reason: Reason | None
) -> Intervals:
    if state is JobState.SUCCEEDED:
        # No index has the succeeded jobs, but they are what the other states leave.
        found = Intervals([part.positions])
        for other in JobState:
            if other is not state and part.step.count(other):
                for positions in _positions_in_state(ledger, part, other, None):
                    found.remove(positions)
        return found
    rows = ledger.selection.reasons(part.step.id, part.positions, state)
    found = Intervals(runs_of(row.position for row in rows if reason in (None, row.reason)))
    for status, positions in job_queries.spans(ledger, part):
        if status == JobStatus(state, reason or status.reason):
            found.add(positions)
    return found


def positions_on_nodes(
    ledger: LedgerReader, step: StepRow, among: Intervals, nodes: Collection[str]
) -> Intervals:
    """Keep the jobs whose last attempt was on one of `nodes`."""
    return Intervals(
        range(attempt.position, attempt.position + 1)
        for positions in among
        for attempt in ledger.selection.last_attempts(step.id, positions)
        if attempt.node in nodes
    )
