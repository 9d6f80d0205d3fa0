"""Store a large submission over many rounds, so that other callers do not wait for all of it.

The batch is hidden until the last round. If the submission is refused or interrupted, `gc` removes
what was written.
"""

import asyncio
from collections import defaultdict
from functools import partial

from surefoot.core.jobs import control
from surefoot.core.model.state import State
from surefoot.server.batches import submit
from surefoot.server.batches.submission import Submission
from surefoot.server.batches.submit import Writer
from surefoot.server.commit_loop import CommitLoop
from surefoot.spec.batch import Part


class SlicedSubmissions:
    """Stores each submission in one round, or in several rounds if it is a large new batch."""

    def __init__(self, commits: CommitLoop) -> None:
        self._commits = commits
        self._turns: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        """One lock for each project.

        If the same submission is sent twice, the second copy waits and then finds the first
        complete.
        """

    async def submit(self, submission: Submission, request: str) -> tuple[int, bool]:
        """Store a submission. Return the batch's id, and whether it existed before this request."""
        commits = self._commits
        if not submission.is_large or submission.spec.into is not None:
            return await commits.request(
                lambda state: submit.submit(
                    commits.reader, submission, request, state, commits.arriving
                )
            )
        async with self._turns[submission.project]:
            begun = await commits.request(partial(self._begin, submission, request))
            if not isinstance(begun, Writer):
                return begun
            commits.arriving[begun.batch] = submission.project
            try:
                for parts in submission.slices():
                    await commits.request(partial(self._write, begun, parts))
                return await commits.request(partial(self._finish, begun, request))
            finally:
                del commits.arriving[begun.batch]

    def _begin(
        self, submission: Submission, request: str, state: State
    ) -> Writer | tuple[int, bool]:
        reader = self._commits.reader
        if found := submit.existing(reader, submission, request, state):
            return found
        submit.check(reader, submission, state)
        return Writer(reader.database, submission, state)

    def _write(self, writer: Writer, parts: list[Part], state: State) -> None:
        others = {b: p for b, p in self._commits.arriving.items() if b != writer.batch}
        submit.check_inputs(writer.submission, parts)
        submit.refuse_overlaps(
            self._commits.reader, state, writer.submission, lambda: parts, others
        )
        writer.write(parts, state)

    def _finish(self, writer: Writer, request: str, state: State) -> tuple[int, bool]:
        reader = self._commits.reader
        if found := submit.existing(reader, writer.submission, request, state):
            return found
        submit.check(reader, writer.submission, state)
        control.submit(state, *writer.finish(reader, request, state))
        return writer.batch, False
