"""List the batches and the jobs that selectors match, for `status`, `jobs` and the dashboard."""

import asyncio
from collections.abc import AsyncIterator, Collection, Iterable, Sequence
from itertools import islice
from math import inf

from msgspec.structs import asdict

from surefoot.core.explain import ended
from surefoot.ledger import job_queries
from surefoot.ledger.addresses import JobRange, whole_batch
from surefoot.ledger.reader import LedgerReader
from surefoot.ledger.selection import (
    WITH_RECORDED_ENDINGS,
    MatchingJobs,
    SearchedStep,
    Selector,
    matching_jobs,
    search,
    steps_in,
)
from surefoot.ledger.tables.batches import BatchRow
from surefoot.protocol.selection import SelectedJob
from surefoot.protocol.states import BatchState, JobState
from surefoot.protocol.views import JobView
from surefoot.server.batches import explain
from surefoot.server.batches.status import StatusService
from surefoot.server.http.bodies import encode_reply
from surefoot.server.read_view import ReadView

STATES_OF_BATCHES = [*dict.fromkeys((*BatchState, "incomplete", *JobState))]
# To ask for these is to ask for the batches that have such a job, whatever the batch's own state.
_OF_ANY_JOB = (
    JobState.FAILED,
    JobState.WAITING,
    JobState.READY,
    JobState.SKIPPED,
    JobState.OMITTED,
)
_JOBS_PER_TURN = 200

StepMatches = tuple[SearchedStep, list[MatchingJobs]]


def find_batches(
    ledger: LedgerReader, selector: Selector, states: Collection[str], limit: int
) -> tuple[list[int], bool]:
    """Find the unfinished batches that match, and the newest `limit` of the ended ones.

    Return their ids, and whether the limit left any out.
    """
    addressed: dict[int, list[SearchedStep]] = {}
    if selector.addresses:
        addressed = {steps[0].batch.id: steps for steps in search(ledger, selector)}
        rows = [steps[0].batch for steps in addressed.values()]
    elif selector.since == -inf:
        rows = ledger.batches.all()
    else:
        rows = ledger.selection.batches_live_since(selector.since)

    def matches(batch: BatchRow) -> bool:
        if not selector.matches_batch(batch):
            return False
        steps = addressed.get(batch.id) or steps_in(ledger, selector, [whole_batch(ledger, batch)])
        return bool(steps) and _batch_matches(ledger, selector, states, steps)

    live = [row.id for row in rows if row.ended_at is None and matches(row)]
    newest_first = (row.id for row in reversed(rows) if row.ended_at is not None and matches(row))
    finished = [*islice(newest_first, limit + 1)]
    return sorted(live + finished[:limit]), len(finished) > limit


def _batch_matches(
    ledger: LedgerReader, selector: Selector, states: Collection[str], steps: list[SearchedStep]
) -> bool:
    def has_job(wanted: Selector) -> bool:
        return any(matching_jobs(ledger, wanted, step) for step in steps)

    of_jobs = [state for state in _OF_ANY_JOB if state in states]
    if of_jobs and has_job(selector._replace(states=of_jobs)):
        return True
    batch = steps[0].batch
    if states:
        status = job_queries.status(ledger, whole_batch(ledger, batch), 0)
        if status.state not in states and status.shown_state not in states:
            return False
    if selector.nodes is not None:
        # A batch that failed because of another node is no evidence against this node.
        return set(states) != {BatchState.FAILED} and has_job(selector)
    if batch.ended_at is None:
        return batch.submitted_at < selector.before
    return selector.is_in_time(batch.ended_at)


def find_jobs(ledger: LedgerReader, selector: Selector) -> list[StepMatches]:
    searched = (step for steps in search(ledger, selector) for step in steps)
    return [(step, jobs) for step in searched if (jobs := matching_jobs(ledger, selector, step))]


async def job_lines(
    view: ReadView, service: StatusService, found: Iterable[StepMatches], states: Sequence[JobState]
) -> AsyncIterator[bytes]:
    """Encode the jobs as they are now, a few at a time, and let the server work in between.

    No snapshot is kept open, so a slow reader of a billion jobs costs the server nothing.
    """
    pieces = (
        (step, jobs._replace(positions=jobs.positions[start : start + _JOBS_PER_TURN]))
        for step, matches in found
        for jobs in matches
        for start in range(0, len(jobs.positions), _JOBS_PER_TURN)
    )
    lines, read = [], 0
    for step, jobs in pieces:
        for job in jobs_now(view.ledger, service, step, jobs):
            if not states or job.state in states:
                lines.append(encode_reply(job) + b"\n")
        read += len(jobs.positions)
        if read >= _JOBS_PER_TURN:
            yield b"".join(lines)
            lines, read = [], 0
            await asyncio.sleep(0)
    yield b"".join(lines)


def jobs_now(
    ledger: LedgerReader, service: StatusService, searched: SearchedStep, jobs: MatchingJobs
) -> list[SelectedJob]:
    batch, part = searched.batch, JobRange(searched.step, jobs.positions)
    if (now := ledger.batches.get(batch.id)) is None or now.project != batch.project:
        return []  # The batch was removed, or moved to a project that the caller may not see.
    return [
        SelectedJob(
            **asdict(job),
            user=searched.step.submitter,
            project=batch.project,
            batch_name=batch.name,
            at=_time_of(job, jobs, batch),
            cause=_cause(ledger, part.only(position), job),
            error=_error(ledger, part.step.id, position, job),
        )
        for position, job in service.job_views(part, len(part.positions)).items()
    ]


def _time_of(job: JobView, matched: MatchingJobs, batch: BatchRow) -> float:
    if job.state is matched.state and matched.ended_at is not None:
        return matched.ended_at
    if job.node is None:
        return batch.submitted_at
    return job.attempts[-1].ended_at or job.attempts[-1].started_at or batch.submitted_at


def _error(ledger: LedgerReader, step: int, position: int, job: JobView) -> str | None:
    row = ledger.errors.of_job(step, position) if job.state is JobState.FAILED else None
    return row.kind.in_words() if row else None


def _cause(ledger: LedgerReader, part: JobRange, job: JobView) -> str | None:
    if job.state not in WITH_RECORDED_ENDINGS or job.reason is None:
        return None
    if job.state is JobState.OMITTED:
        return ended.omitted_phrase(job.reason)
    if job.result:
        phrase = ended.phrase(job.reason, job.result.exit_code, job.result.signal)
        return ": ".join((phrase, *job.result.evidence[:1]))
    if job.state is JobState.FAILED:
        return ": ".join((ended.phrase(job.reason), *explain.recorded(ledger, part)[:1]))
    return ended.phrase(job.reason)
