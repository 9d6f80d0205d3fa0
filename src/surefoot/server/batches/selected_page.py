"""List one page of the jobs that selectors match. The search stops as soon as the page is full."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from msgspec.structs import asdict

from surefoot.ledger.reader import LedgerReader
from surefoot.ledger.selection import MatchingJobs, SearchedStep, Selector, matching_jobs, search
from surefoot.protocol.selection import QueuedJob
from surefoot.protocol.states import UNFINISHED, JobState
from surefoot.server.auth.permissions import Permissions
from surefoot.server.batches.selected_lists import jobs_now
from surefoot.server.batches.status import StatusService
from surefoot.server.http.cursors import parse_cursor

_JOBS_PER_PAGE = 100


class Matches(NamedTuple):
    """The positions of one page's jobs, and the cursor of the next page if there is one."""

    pieces: list[tuple[SearchedStep, MatchingJobs]]
    cursor: str | None


def find(ledger: LedgerReader, selector: Selector, cursor: str) -> Matches:
    """Find the page that starts at `cursor`, which names a batch, a step and a position."""
    pieces, room = [], _JOBS_PER_PAGE
    for searched, matched in _from_cursor(ledger, selector, cursor):
        if taken := matched.positions[:room]:
            pieces.append((searched, matched._replace(positions=taken)))
        if left := matched.positions[room:]:
            return Matches(pieces, f"{searched.batch.id}.{searched.step.id}.{left.start}")
        room -= len(taken)
    return Matches(pieces, None)


def _from_cursor(
    ledger: LedgerReader, selector: Selector, cursor: str
) -> Iterator[tuple[SearchedStep, MatchingJobs]]:
    batch, step, position = parse_cursor(cursor, 3)
    newest = batch or ledger.settings.counters().last_batch
    for steps in search(ledger, selector._replace(newest_batch=newest)):
        for searched in steps:
            if searched.batch.id == batch and searched.step.id < step:
                continue
            if searched.step.id == step and position:
                searched.positions.remove(range(position))
            for matched in matching_jobs(ledger, selector, searched):
                yield searched, matched


def jobs(
    ledger: LedgerReader,
    service: StatusService,
    permissions: Permissions,
    found: Matches,
    states: Sequence[JobState],
) -> Iterator[QueuedJob]:
    """Describe the jobs as they are now. Leave out those that have left `states` meanwhile."""
    for searched, matched in found.pieces:
        for job in jobs_now(ledger, service, searched, matched):
            if not states or job.state in states:
                yield QueuedJob(
                    **asdict(job),
                    may_steer=permissions.controls(job.project),
                    is_paused=searched.step.paused and job.state in UNFINISHED,
                )
