"""Decide which commands could make a difference to some jobs, so that no other is offered.

`control.py` carries the commands out. It also accepts two things that are left out here: to pause
a step whose jobs have all started, and to give another ending to a job that is already stopping.
"""

from collections.abc import Collection, Iterable, Iterator, Sequence

from surefoot.core.jobs.control import Target, follows_from_failure, is_being_ended, is_spared
from surefoot.core.model.statuses import OMITTED_BY_USER, JobStatus
from surefoot.protocol.states import UNFINISHED, UNSUCCESSFUL, Action, JobState, Reason

STATES_CHANGED: dict[Action, Sequence[JobState]] = {
    Action.RETRY: UNSUCCESSFUL,
    Action.PAUSE: UNFINISHED,
    Action.RESUME: UNFINISHED,
    Action.REQUEUE: (JobState.RUNNING,),
    Action.CANCEL: UNFINISHED,
}
"""The states of the jobs that each action can change, in the order of the actions' buttons."""
FOR_WHOLE_STEPS = (Action.PAUSE, Action.RESUME)


def useful_actions(
    live: Sequence[Target], ended: Collection[JobStatus], group: str | None, is_job: bool
) -> list[Action]:
    """`live` is empty if the batch has ended. `ended` has the statuses of the jobs that have."""
    found = {action for status in ended for action in _for_ended_job(status)}
    for target in live:
        found.update(_for_unfinished_jobs(target, group))
        if target.is_whole and not is_job:
            found.update(_for_step(target))
    return [action for action in Action if action in found]


def actions_across_batches(state: JobState) -> list[Action]:
    """List what can be done to one job that is selected among the jobs of many batches."""
    return [
        action
        for action, states in STATES_CHANGED.items()
        if state in states and action not in FOR_WHOLE_STEPS
    ]


def actions_for_any(actions_of_each: Iterable[Iterable[Action]]) -> list[Action]:
    """List the actions that apply to at least one batch or job, in the order of their buttons."""
    offered = {action for actions in actions_of_each for action in actions}
    return [action for action in STATES_CHANGED if action in offered]


def action_within_batch(state: JobState, reason: Reason | None) -> Action | None:
    """Choose what to offer for one job that is selected among the jobs of its batch."""
    if state in UNFINISHED:
        return Action.CANCEL
    if state in UNSUCCESSFUL:
        return Action.RETRY
    # A job that its workflow omitted would only be omitted again.
    return Action.REDO if state is JobState.SUCCEEDED or reason is Reason.OMITTED else None


def _for_ended_job(status: JobStatus) -> Iterator[Action]:
    if status.state in UNSUCCESSFUL:
        yield from (Action.RETRY, Action.OMIT)
        if follows_from_failure(status):
            yield Action.SKIP
    elif status.state is JobState.SUCCEEDED or status == OMITTED_BY_USER:
        yield Action.REDO


def _for_unfinished_jobs(target: Target, group: str | None) -> Iterator[Action]:
    if _jobs_still_wanted(target):
        yield from (Action.SKIP, Action.OMIT)
        if not is_spared(target.step, group):
            yield Action.CANCEL
    jobs = target.step.jobs_in(target.positions)
    if any(is_being_ended(job) or job.status.reason is Reason.RETRY_DELAY for job in jobs):
        yield Action.RETRY


def _for_step(target: Target) -> Iterator[Action]:
    step = target.step
    if not _jobs_still_wanted(target):
        return
    yield Action.SET
    if step.saved.paused:
        yield Action.RESUME
    elif step.unfinished > step.saved.counts[JobState.RUNNING]:
        yield Action.PAUSE


def _jobs_still_wanted(target: Target) -> int:
    """Count the unfinished jobs, apart from those that only wait for their processes to exit."""
    step, positions = target
    stops = (job.attempt.stop for job in step.jobs_in(positions) if job.attempt)
    ending = sum(1 for stop in stops if stop and stop.state is not JobState.WAITING)
    return sum(map(len, step.derived.unfinished_at.within(positions))) - ending
