"""Sum up the progress that running jobs return, and use it to estimate the time that is left."""

from itertools import islice

from surefoot.ledger.addresses import JobRange, Scope
from surefoot.ledger.reader import LedgerReader
from surefoot.protocol.overviews import Progress
from surefoot.protocol.views import Status
from surefoot.spec.limits import MAX_JOBS_PER_BATCH
from surefoot.spec.returns import progress_of

_STEPS, _JOBS_AVERAGED, _JOBS_NAMED, _JOBS_TIMED = 24, 2000, 8, 200
# Before this, a job's time is mostly its start-up, which says little about its speed.
_LEAST_PROGRESS_TIMED = 0.05


def by_step(ledger: LedgerReader, scope: Scope) -> dict[int, Progress]:
    """Map the id of each step whose running jobs return `progress` to a summary of them."""
    parts = [part for part in scope.parts if part.step.running][:_STEPS]
    found = {part.step.id: _of_part(ledger, part, _JOBS_AVERAGED // len(parts)) for part in parts}
    return {step: progress for step, progress in found.items() if progress}


def _of_part(ledger: LedgerReader, part: JobRange, limit: int) -> Progress | None:
    running = ledger.job_figures.running(part.step.id, part.positions, limit)
    done = {job.position: each for job in running if (each := progress_of(job.returns)) is not None}
    if not done:
        return None
    address = ledger.specs.step(part.step.id).address
    first = {address(position): done[position] for position in islice(done, _JOBS_NAMED)}
    return Progress(len(done), sum(done.values()) / len(done), first)


def seconds_left(
    ledger: LedgerReader, status: Status, by_rate: float | None, now: float
) -> float | None:
    """Correct the estimate `by_rate`, because a batch cannot end before its slowest running job.

    With no rate, there is an estimate only if every unfinished job is running and can be timed.
    """
    steps = [step for step in status.steps if step.has_returns and step.counts.running][:_STEPS]
    estimates = []
    for step in steps:
        step_id = ledger.specs.step_id(status.id, step.name)
        limit = _JOBS_TIMED // len(steps)
        for job in ledger.job_figures.running(step_id, range(MAX_JOBS_PER_BATCH), limit):
            done = progress_of(job.returns) or 0
            if job.started_at is not None and done >= _LEAST_PROGRESS_TIMED:
                estimates.append(max(0.0, now - job.started_at) * (1 - done) / done)
    if by_rate is not None:
        return max([by_rate, *estimates])
    return max(estimates) if estimates and len(estimates) == status.counts.unfinished else None
