"""Give a job resources of its own, in a step whose `Settings.per_job` names some keys."""

from collections.abc import Mapping

from surefoot.core.model.entities import Job, Step
from surefoot.core.model.state import State
from surefoot.core.model.statuses import CHECKING, READY, JobStatus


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


def status_to_run_again(step: Step) -> JobStatus:
    """Return the status of a job that is due for another attempt.

    Resources can depend on the attempt's number, so they must be worked out again first.
    """
    return CHECKING if step.settings.per_job and step.defined.has_file_checks else READY
