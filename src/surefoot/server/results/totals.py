"""Count the results at an address, without keeping a request or the event loop waiting.

The ledger stores no such totals, so every job's list of files must be read. A request counts only
the first jobs. For a batch that has ended, a task counts the others and its answer is kept.
"""

import asyncio
from typing import NamedTuple

from msgspec.structs import replace

from surefoot.ledger.addresses import Scope
from surefoot.protocol.results import ResultKind, ResultTotals
from surefoot.server.read_view import ReadView
from surefoot.server.results.listing import jobs_with_results

_JOBS_PER_SLICE, _FILES_PER_SLICE = 500, 20_000
_PAUSE_SECONDS, _LONGEST_WAIT_SECONDS = 0.005, 0.25
_COUNTS_KEPT = 256


class _Count(NamedTuple):
    totals: ResultTotals
    task: asyncio.Task[None]


class ResultCounter:
    """Counts results, and remembers the counts of large batches that have ended."""

    def __init__(self, view: ReadView) -> None:
        self._view = view
        self._counts: dict[tuple[str, ResultKind, int], _Count] = {}

    async def totals(self, scope: Scope, kind: ResultKind) -> ResultTotals:
        # Any change to a batch adds to its history, and so changes the key.
        key = scope.address, kind, scope.batch.sequence
        may_keep = scope.batch.ended_at is not None and not scope.is_filtered
        if may_keep and (count := self._counts.get(key)):
            if count.totals.is_exact or not count.task.done():
                return replace(count.totals)
            del self._counts[key]  # The task failed.
        totals = ResultTotals()
        place = self._count_slice(scope, kind, totals, (0, 0))
        if place and may_keep:
            if len(self._counts) >= _COUNTS_KEPT:
                self._counts.pop(next(iter(self._counts))).task.cancel()
            task = asyncio.create_task(self._count_rest(scope, kind, totals, place))
            self._counts[key] = _Count(totals, task)
            await asyncio.wait([task], timeout=_LONGEST_WAIT_SECONDS)
        return replace(totals)

    async def _count_rest(
        self, scope: Scope, kind: ResultKind, totals: ResultTotals, place: tuple[int, int] | None
    ) -> None:
        while place:
            await asyncio.sleep(_PAUSE_SECONDS)
            batch = self._view.ledger.batches.get(scope.batch.id)
            if batch is None or batch.sequence != scope.batch.sequence:
                return
            place = self._count_slice(scope, kind, totals, place)

    def _count_slice(
        self, scope: Scope, kind: ResultKind, totals: ResultTotals, place: tuple[int, int]
    ) -> tuple[int, int] | None:
        """Add some jobs to `totals`, and return the part and the position at which to go on."""
        most_files = totals.files + _FILES_PER_SLICE
        for jobs_read, job in enumerate(jobs_with_results(self._view.ledger, scope, kind, *place)):
            if jobs_read == _JOBS_PER_SLICE or totals.files >= most_files:
                return job.part, job.position
            files = job.plain_files()
            totals.files += len(files)
            totals.size += sum(file.size for file in files)
        totals.is_exact = True
        return None
