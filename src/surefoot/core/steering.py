"""What users ask of live work: submit, cancel, pause, resume, retry, skip and set.

Each function returns how many jobs it changed. A refusal is raised before anything changes.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from surefoot.core import attempts
from surefoot.core.model import READY, Batch, Job, Standing, Step
from surefoot.core.state import State
from surefoot.errors import BadInput
from surefoot.spec.settings import with_changes
from surefoot.spec.text import counted
from surefoot.wire.states import UNFINISHED, UNSUCCESSFUL, Action, JobState, Reason

_CANCELLED = Standing(JobState.CANCELLED, Reason.CANCELLED)
_SKIPPED = Standing(JobState.SKIPPED, Reason.SKIPPED)
REOPENS: Mapping[Action, Sequence[JobState]] = {
    Action.RETRY: UNSUCCESSFUL,
    Action.SKIP: (JobState.FAILED,),
}
"""The ended jobs that an action applies to, and that its caller must read from the ledger."""


class Target(NamedTuple):
    step: Step
    positions: range
    ended: Sequence[Job] = ()

    @property
    def is_whole(self) -> bool:
        return len(self.positions) == self.step.total

    def unfinished_jobs(self) -> list[Job]:
        jobs = self.step.jobs
        if len(self.positions) < len(jobs):
            return [jobs[position] for position in self.positions if position in jobs]
        return [job for job in jobs.values() if job.position in self.positions]


def submit(state: State, batch: Batch) -> None:
    for step in batch.steps:
        step.spans[READY].add(range(step.total))
        state.touch(step)
    state.admit(batch)
    state.record(batch, "submitted", counted(batch.unfinished, "job"))


def steer(
    state: State, action: Action, targets: Sequence[Target], settings: Mapping[str, str]
) -> int:
    if action in (Action.PAUSE, Action.RESUME, Action.SET):
        if part := next((target for target in targets if not target.is_whole), None):
            raise BadInput(f"{action} works on a whole step or batch, such as {part.step.address}.")
        if action is Action.SET:
            return _set(state, [target.step for target in targets], settings)
        return sum(_pause(state, target.step, action is Action.PAUSE) for target in targets)
    act = {Action.CANCEL: _cancel, Action.SKIP: _skip, Action.RETRY: _retry}[action]
    return sum(act(state, target) for target in targets)


def _cancel(state: State, target: Target) -> int:
    changed = _end_unfinished(state, target, _CANCELLED)
    if changed and target.is_whole:
        target.step.cancelled = True
        state.touch(target.step)
    return changed


def _skip(state: State, target: Target) -> int:
    changed = _end_unfinished(state, target, _SKIPPED)
    return changed + _reopen(state, target, REOPENS[Action.SKIP], _SKIPPED)


def _retry(state: State, target: Target) -> int:
    changed = 0
    for job in target.unfinished_jobs():
        if job.attempt and job.attempt.stop not in (None, READY):
            job.attempt.stop = READY  # It is still dying, and will be requeued when it is dead.
            state.changes.attempts[job.attempt] = None
            changed += 1
        elif job.standing.reason is Reason.RETRY_DELAY:
            state.move(job, READY)
            changed += 1
    changed += _reopen(state, target, REOPENS[Action.RETRY], READY)
    if changed:
        step = target.step
        step.paused = step.paused and not step.cancelled
        step.cancelled = False
        state.touch(step)
    return changed


def _end_unfinished(state: State, target: Target, outcome: Standing) -> int:
    stopped = sum(attempts.stop_job(state, job, outcome) for job in target.unfinished_jobs())
    return stopped + _move_spans(state, target, UNFINISHED, outcome)


def _reopen(state: State, target: Target, states: Sequence[JobState], to: Standing) -> int:
    for job in target.ended:
        job.result = job.output_sequence = None
        job.failures = job.losses = 0
        state.changes.reopened.append(job)
        state.move(job, to)
    return len(target.ended) + _move_spans(state, target, states, to)


def _move_spans(state: State, target: Target, states: Sequence[JobState], to: Standing) -> int:
    sources = [standing for standing in target.step.spans if standing.state in states]
    return sum(state.move_span(target.step, target.positions, source, to) for source in sources)


def _pause(state: State, step: Step, paused: bool) -> int:
    if step.paused == paused or (paused and not step.unfinished):
        return 0
    step.paused = paused
    state.touch(step)
    if paused:
        _recall_unstarted(state, step)
    else:
        state.queue[step] = None
        step.ready_since = state.now  # Time spent paused is not time spent queuing.
        for job in step.jobs.values():
            if job.is_queued:
                job.ready_at = state.now
    return step.unfinished


def _set(state: State, steps: Sequence[Step], written: Mapping[str, str]) -> int:
    if not written:
        raise BadInput("set needs a setting to change, such as --priority 5 or --memory 8G.")
    changed = [with_changes(step.settings, written) for step in steps]
    for step, settings in zip(steps, changed, strict=True):
        step.settings = settings
        state.changes.new_settings[step] = None
        state.touch(step)
        _recall_unstarted(state, step)
        if "max_failures" in written:
            attempts.enforce_max_failures(state, step)
    return sum(step.total - step.counts[JobState.SUCCEEDED] for step in steps)


def _recall_unstarted(state: State, step: Step) -> None:
    for job in step.jobs.values():
        if job.attempt:
            attempts.recall(state, job.attempt)
