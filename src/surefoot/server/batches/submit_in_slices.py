"""Store a large submission over many rounds, so that other callers do not wait for all of it.

The batch is hidden until the last round. If the submission is refused or interrupted, `gc` removes
what was written.
"""

import asyncio
from collections import defaultdict
from functools import partial

from surefoot.core.jobs import control
from surefoot.server.batches import submit
from surefoot.server.batches.overlaps import refuse_overlaps
from surefoot.server.batches.submission_reader import Submission
from surefoot.server.batches.submit import SubmissionWriter
from surefoot.server.commit_queue import CommitQueue
from surefoot.server.transaction import Transaction
from surefoot.spec.batch import Part


class SlicedSubmissions:
    """Stores each submission in one round, or in several rounds if it is a large new batch."""

    def __init__(self, commits: CommitQueue) -> None:
        self.arriving: dict[int, str] = {}
        """The project of each batch that is being written over several rounds, by batch id."""
        self._commits = commits
        self._locks: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        """One lock for each project.

        If the same submission is sent twice, the second copy waits and then finds the first
        complete.
        """

    async def submit(self, submission: Submission, request: str) -> tuple[int, bool]:
        """Store a submission. Return the batch's id, and whether it existed before this request."""
        commits = self._commits
        if not submission.is_large or submission.spec.into is not None:
            return await commits.request(
                lambda tx: submit.submit(tx, submission, request, self.arriving)
            )
        async with self._locks[submission.project]:
            begun = await commits.request(partial(_begin, submission, request))
            if not isinstance(begun, SubmissionWriter):
                return begun
            self.arriving[begun.batch] = submission.project
            try:
                for parts in submission.slices():
                    await commits.request(partial(self._write, begun, parts))
                return await commits.request(partial(_finish, begun, request))
            finally:
                del self.arriving[begun.batch]

    def _write(self, writer: SubmissionWriter, parts: list[Part], tx: Transaction) -> None:
        others = {batch: p for batch, p in self.arriving.items() if batch != writer.batch}
        submit.check_inputs(writer.submission, parts)
        refuse_overlaps(tx, writer.submission, lambda: parts, others)
        writer.write(tx, parts)


def _begin(
    submission: Submission, request: str, tx: Transaction
) -> SubmissionWriter | tuple[int, bool]:
    if found := submit.existing(tx, submission, request):
        return found
    submit.check(tx, submission)
    return SubmissionWriter(tx, submission)


def _finish(writer: SubmissionWriter, request: str, tx: Transaction) -> tuple[int, bool]:
    if found := submit.existing(tx, writer.submission, request):
        return found
    submit.check(tx, writer.submission)
    control.submit(tx.state, *writer.finish(tx, request), writer.submission.spec.paused)
    return writer.batch, False
