"""Build the overview of a batch, a step or a job from committed rows."""

from collections import defaultdict
from collections.abc import Iterator

from surefoot.core.jobs.control import Target
from surefoot.core.jobs.useful_actions import useful_actions
from surefoot.core.model.state import State
from surefoot.core.model.statuses import OMITTED_BY_USER, JobStatus
from surefoot.core.model.usage import UsageTotals
from surefoot.ledger import job_queries, overviews
from surefoot.ledger.addresses import JobRange, Scope
from surefoot.ledger.reader import LedgerReader
from surefoot.ledger.selection import positions_in_state
from surefoot.node.keeper import usage_samples
from surefoot.protocol.overviews import StepOverview, Trace
from surefoot.protocol.states import Action, JobState, Reason
from surefoot.protocol.usage import Amounts, UsageKind
from surefoot.protocol.views import Status
from surefoot.server.files.stranded_outputs import is_next_stranded
from surefoot.server.reports import progress

_GRIDS, _CELLS, _LEAST_CELLS = 24, 1000, 100
_STEPS_SAMPLED, _SAMPLES = 200, 400


def _most_informative(scope: Scope, most: int) -> list[JobRange]:
    def rank(part: JobRange) -> tuple[bool, bool, int]:
        return not part.step.failed, not part.step.running, -len(part.positions)

    return sorted((part for part in scope.parts if part.positions), key=rank)[:most]


def steps(ledger: LedgerReader, scope: Scope, totals: UsageTotals) -> Iterator[StepOverview]:
    shown = [] if scope.is_job else _most_informative(scope, _GRIDS)
    most = max(_LEAST_CELLS, _CELLS // max(1, sum(len(p.positions) > _LEAST_CELLS for p in shown)))
    grids = {part.step.id: overviews.grid(ledger, part, most) for part in shown}
    before = overviews.steps_before(ledger, scope.batch.id) if len(scope.parts) > 1 else {}
    used: defaultdict[str, Amounts] = defaultdict(Amounts)
    for at, amounts in totals.items():
        if at.kind is not UsageKind.RUNNING:
            used[at.step].add(amounts)
    reported, omitted = progress.by_step(ledger, scope), _omitted(ledger, scope)
    for step, _ in scope.parts:
        settings = step.settings()
        yield StepOverview(
            name=step.name,
            after=before.get(step.id, {}),
            is_paused=step.paused,
            priority=settings.priority,
            millicpus=settings.millicpus,
            memory_bytes=settings.memory_bytes,
            used=used[step.name],
            grid=grids.get(step.id),
            progress=reported.get(step.id),
            omitted=omitted.get(step.id, {}),
        )


def _omitted(ledger: LedgerReader, scope: Scope) -> dict[int, dict[Reason, int]]:
    parts = [part for part in scope.parts if part.step.omitted][:_GRIDS]
    return {part.step.id: job_queries.count_omitted(ledger, part) for part in parts}


def actions(ledger: LedgerReader, state: State, scope: Scope, status: Status) -> list[Action]:
    """List the commands that could make a difference. `status` must have its causes."""
    batch, live = state.batches.get(scope.batch.id), []
    if batch:
        live = [Target(batch.by_name[part.step.name], part.positions) for part in scope.parts]
    ended = {JobStatus(cause.state, cause.reason) for cause in status.causes}
    if status.counts.succeeded:
        ended.add(JobStatus(JobState.SUCCEEDED))
    elif status.counts.omitted and any(_has_jobs_omitted_by_user(ledger, p) for p in scope.parts):
        ended.add(OMITTED_BY_USER)
    found = useful_actions(live, ended, scope.group, scope.is_job)
    is_waiting_to_publish = status.publishing and Action.CANCEL not in found
    if batch and is_waiting_to_publish and is_next_stranded(ledger, state, batch):
        found.append(Action.CANCEL)
    return found


def _has_jobs_omitted_by_user(ledger: LedgerReader, part: JobRange) -> bool:
    return bool(part.step.omitted and positions_in_state(ledger, [part], *OMITTED_BY_USER))


def samples(ledger: LedgerReader, scope: Scope) -> overviews.Sampled:
    """Sample attempts across the steps of `scope`.

    Small steps go first, so that large steps get the share of the sample that the small steps do
    not use.
    """
    parts = sorted(_most_informative(scope, _STEPS_SAMPLED), key=lambda part: len(part.positions))
    found, left, is_whole = [], _SAMPLES, len(scope.parts) <= _STEPS_SAMPLED
    for at, part in enumerate(parts):
        sampled = overviews.sample(ledger, part, share := max(1, left // (len(parts) - at)))
        found += sampled.samples
        left, is_whole = left - min(share, len(part.positions)), is_whole and sampled.is_whole
    return overviews.Sampled(found, is_whole)


def traces(ledger: LedgerReader, part: JobRange) -> list[Trace]:
    rows = ledger.attempts.of_job(part.step.id, part.positions.start)
    return [Trace(r.number, *usage_samples.unpack(r.trace)) for r in rows if r.trace]
