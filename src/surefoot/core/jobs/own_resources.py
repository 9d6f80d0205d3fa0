"""Give a job resources of its own, in a step whose `Settings.per_job` names some keys."""

from collections.abc import Mapping

from surefoot.core.model.entities import Job, Step
from surefoot.core.model.state import State
from surefoot.core.model.statuses import CHECKING


def assign(state: State, step: Step, position: int, fields: Mapping[str, float]) -> None:
    """Set the resources for the next attempt of a job that is about to leave `CHECKING`.

    The keys of `fields` are the names of fields of `Settings`. The job gets a row of its own.
    """
    job = step.jobs.get(position)
    if job is None:
        step.saved.spans[CHECKING].remove(range(position, position + 1))
        job = step.jobs[position] = Job(step, position, CHECKING)
    job.own_resources = dict(fields)
    state.touch(step)
    state.changes.jobs[job] = state.changes.own_resources[job] = None


def next_attempt_number(step: Step, position: int) -> int:
    """Return the number that the job's next attempt will see as `$SUREFOOT_ATTEMPT`."""
    job = step.jobs.get(position)
    return job.attempts_made + 1 if job else 1
