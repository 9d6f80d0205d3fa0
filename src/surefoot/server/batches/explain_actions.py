"""The part of `why` that says who cancelled, paused, retried or otherwise acted on jobs.

Only the latest command counts for each job. A command that stops jobs counts only for the jobs that
it did stop, because a job can finish before the order reaches its node.
"""

from collections.abc import Iterator, Mapping
from itertools import islice

from surefoot.core.jobs.first import PULLED_FORWARD, PUT_BACK
from surefoot.core.model.intervals import Intervals
from surefoot.core.model.state import State
from surefoot.core.model.statuses import OMITTED_BY_USER, JobStatus
from surefoot.ledger.addresses import Scope
from surefoot.ledger.reader import LedgerReader
from surefoot.ledger.tables.job_actions import JobActionRow
from surefoot.protocol.states import Action, JobState, Reason
from surefoot.protocol.views import ActionTaken, Cause, Why
from surefoot.server.batches import move
from surefoot.spec.edges import runs_of
from surefoot.spec.text import counted
from surefoot.spec.units import format_time

_ACTIONS_SHOWN = 10
_MOST_RANGES = 2000
"""Limits the time for which an answer keeps the server from its other work."""
_SAME_COMMAND_SECONDS = 30.0
"""One user's changes of one kind are listed together if they are this close in time."""
_OUTCOMES: dict[str, JobStatus] = {
    Action.CANCEL: JobStatus(JobState.CANCELLED, Reason.CANCELLED),
    Action.SKIP: JobStatus(JobState.SKIPPED, Reason.SKIPPED),
    Action.OMIT: OMITTED_BY_USER,
}
_IN_WORDS: dict[str, str] = {
    Action.CANCEL: "cancelled",
    Action.SKIP: "skipped",
    Action.OMIT: "omitted",
    Action.RETRY: "retried",
    Action.REQUEUE: "stopped and requeued",
    Action.REDO: "queued again with redo",
    Action.PAUSE: "paused",
    Action.RESUME: "resumed",
    Action.SET: "given new settings",
    PULLED_FORWARD: "pulled to the front",
    PUT_BACK: "put back in order",
}
# A command replaces the earlier commands of its own kind. The commands that are not listed here
# end or reopen jobs, and are all of one kind.
_KINDS: dict[str, str] = {
    Action.PAUSE: "pause",
    Action.RESUME: "pause",
    Action.SET: "set",
    PULLED_FORWARD: "first",
    PUT_BACK: "first",
}


def add_to(why: Why, ledger: LedgerReader, state: State, scope: Scope) -> None:
    actions = _actions_in_effect(ledger, state, scope)
    why.actions = actions or []
    lines = []
    for each in why.actions[:_ACTIONS_SHOWN]:
        done = f"{_IN_WORDS[each.action]} {_by(each)}"
        lines.append(done if scope.is_job else f"{counted(each.jobs, 'job')} {done}")
    if actions is None or actions[_ACTIONS_SHOWN:]:
        lines.append(f"for everyone who acted on these jobs, see surefoot history {scope.address}")
    step = scope.parts[0].step
    if step.submitter != scope.batch.owner and step.id == scope.parts[-1].step.id:
        lines.append(f"the step was added by {step.submitter}")
    if scope.address == str(scope.batch.id):
        moves = [row for row in ledger.batches.history(scope.batch.id) if row.event == move.EVENT]
        lines += (f"moved {m.message} by {m.who} at {format_time(m.at)}" for m in moves[-1:])
    why.evidence += lines


def add_to_causes(causes: list[Cause], ledger: LedgerReader, scope: Scope) -> None:
    """Add who did it to the causes that stand for jobs that users cancelled or skipped."""
    stopped = {
        action: cause
        for cause in causes
        for action, outcome in _OUTCOMES.items()
        if outcome == (cause.state, cause.reason)
    }
    if stopped and (actions := _actions_in_effect(ledger, None, scope)):
        for action, cause in stopped.items():
            cause.evidence += [
                _by(each) if each.jobs == cause.count else f"{each.jobs:,} {_by(each)}"
                for each in actions
                if each.action == action
            ][:_ACTIONS_SHOWN]


def _by(action: ActionTaken) -> str:
    return f"by {action.who} at {format_time(action.at)}"


def _actions_in_effect(
    ledger: LedgerReader, state: State | None, scope: Scope
) -> list[ActionTaken] | None:
    """List the commands that explain the jobs' present states, newest first.

    Without `state`, the list leaves out the jobs that are still stopping, and pauses. Return None
    if the commands changed too many separate ranges of jobs.
    """
    covered = scope.positions_by_step()
    rows = list(islice(ledger.job_actions.within(scope.batch.id, covered), _MOST_RANGES + 1))
    if len(rows) > _MOST_RANGES:
        return None
    affected: dict[tuple[int, str], Intervals] = {}
    found: list[ActionTaken] = []
    oldest: dict[tuple[str, str], ActionTaken] = {}
    for row, positions in _latest(rows, covered):
        if (row.step, row.action) not in affected:
            affected[row.step, row.action] = _affected(ledger, state, scope, row, covered[row.step])
        jobs = sum(map(len, affected[row.step, row.action].within(positions)))
        if jobs and row.who:
            taken = oldest.get((row.action, row.who))
            if taken is None or taken.at - row.at > _SAME_COMMAND_SECONDS:
                taken = oldest[row.action, row.who] = ActionTaken(row.action, row.who, row.at, 0)
                found.append(taken)
            taken.jobs += jobs
    return found


def _latest(
    rows: list[JobActionRow], covered: Mapping[int, Intervals]
) -> Iterator[tuple[JobActionRow, range]]:
    """Yield each change, newest first, with the jobs for which no later change has replaced it."""
    left: dict[tuple[int, str | None], Intervals] = {}
    for row in reversed(rows):
        key = row.step, _KINDS.get(row.action)
        if key not in left:
            left[key] = Intervals(covered[row.step])
        for positions in left[key].remove(row.positions):
            yield row, positions


def _affected(
    ledger: LedgerReader, state: State | None, scope: Scope, row: JobActionRow, asked: Intervals
) -> Intervals:
    """Return the jobs of the row's step for which the row's action would still hold."""
    batch = state.batches.get(scope.batch.id) if state else None
    live = batch.by_name[ledger.specs.step(row.step).spec.name] if batch else None
    if row.action in (Action.PAUSE, Action.RESUME):
        holds = live and live.saved.paused == (row.action == Action.PAUSE)
        return live.derived.unfinished_at if live and holds else Intervals()
    if row.action in (PULLED_FORWARD, PUT_BACK):
        return live.derived.unfinished_at if live else Intervals()
    if row.action not in _OUTCOMES:
        return asked
    outcome, extent = _OUTCOMES[row.action], asked.extent()
    jobs = Intervals(runs_of(ledger.jobs.positions_with(row.step, extent, outcome)))
    spans = ledger.jobs.spans(row.step, extent)
    jobs.update(range(span.start, span.stop) for span in spans if span.status == outcome)
    if live:
        for job in live.jobs_in(extent):
            if job.attempt and job.attempt.stop and job.attempt.stop.state is outcome.state:
                jobs.add(range(job.position, job.position + 1))
    return jobs
