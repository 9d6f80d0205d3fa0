"""Decide when a job's temporary outputs may be dropped, and how they are made again.

As with dependencies, there is no count of remaining readers. Each decision is computed from the
current states of the jobs that depend on the producer.
"""

from collections.abc import Iterator

from surefoot.core.jobs import rerun
from surefoot.core.model.entities import Dependency, Step
from surefoot.core.model.intervals import Both, Intervals
from surefoot.core.model.state import State
from surefoot.core.model.statuses import UPSTREAM, JobStatus
from surefoot.protocol.states import UNFINISHED, JobState, Miss
from surefoot.spec.edges import Need


def producers_to_review(step: Step, ended: Intervals) -> Iterator[tuple[Step, range]]:
    """Yield the jobs whose temporary outputs may be unneeded, now that some jobs have ended."""
    if step.defined.has_temporary_outputs:
        yield from ((step, positions) for positions in ended)
    for producer, _, _, bands in step.needs:
        if producer.defined.has_temporary_outputs:
            for positions in ended:
                yield from ((producer, each) for each in bands.producers_of(positions))


def unneeded(step: Step, positions: range) -> Intervals:
    """Return the jobs among `positions` whose temporary outputs no job of the batch may read.

    A reader that did not succeed still counts, because it may be retried.
    """
    if step.defined.has_only_temporary_outputs and not step.dependants:
        return Intervals()  # Somebody ran this step on its own, and its outputs are all there is.
    free = Intervals([range(positions.start, min(positions.stop, step.saved.total))])
    for interval in step.derived.unfinished_at.within(positions):
        free.remove(interval)
    for dependency in step.dependants:
        for among in _readers_to_come(dependency):
            for awaited in dependency.bands.awaited(positions, among):
                free.remove(awaited)
                if not free:
                    return free
    return free


def _readers_to_come(dependency: Dependency) -> list[Intervals | Both]:
    """List the sets of the consumer's jobs that may yet read the producer's outputs."""
    consumer = dependency.consumer
    # A job that runs in the project directory can see only published outputs.
    if not consumer.defined.workdir.is_own:
        return []
    jobs = (consumer.derived.unfinished_at, consumer.derived.unsuccessful_at)
    if dependency.need is Need.ITEMS:
        # Once a placeholder has been expanded, its jobs have edges to what they really read.
        return [Both(consumer.derived.placeholders_at, each) for each in jobs]
    return list(jobs)


def make_again(
    state: State, step: Step, position: int, evidence: str, ended_jobs: rerun.EndedJobs
) -> bool:
    """Reopen a job whose dropped output is needed. Return False if the job has not succeeded.

    Its dependants that have ended or are running are left alone, because the job will most likely
    make the same files. If it does not, `on_made_differently` reopens them.
    """
    job_at = range(position, position + 1)
    if not rerun.move_ended(state, step, job_at, [JobState.SUCCEEDED], UPSTREAM, ended_jobs):
        return False
    if job := step.jobs.get(position):
        job.failures = job.losses = job.evictions = 0
    step.derived.made_again_at.add(job_at)
    state.record(step.batch, Miss.TEMPORARY, evidence, step, position)
    for _, consumer, need, bands in step.dependants:
        if need is not Need.ITEMS and consumer.defined.has_file_checks:
            for positions in bands.consumers_of(job_at):
                _hold_back(state, consumer, positions)
    return True


def _hold_back(state: State, step: Step, positions: range) -> None:
    """Make the jobs that are not on a node wait for their dependencies again."""
    for job in step.jobs_in(positions):
        if job.attempt is None and job.status != UPSTREAM:
            state.move(job, UPSTREAM)
    for source in list(step.saved.spans):
        if source.state in UNFINISHED and source != UPSTREAM:
            state.move_span(step, positions, source, UPSTREAM)


def on_made_differently(
    state: State, step: Step, position: int, stop: JobStatus | None, ended_jobs: rerun.EndedJobs
) -> rerun.Reopened:
    """Reopen the jobs that used a job's earlier result, and return those that had ended.

    `stop` is set if the job succeeded although it had been told to stop.
    """
    job_at = range(position, position + 1)
    _, *reopened = rerun.reopen_dependants(state, step, Intervals([job_at]), ended_jobs)
    if stop and stop.state is JobState.CANCELLED:
        for consumer, positions in reopened:
            state.move_waiting(consumer, positions, UPSTREAM, stop)
    return reopened
