"""Take in a large submission over many rounds, so that nobody else waits for all of it.

Its batch is hidden until the last. If it is refused or cut short, `gc` removes what was written.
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
    def __init__(self, commits: CommitLoop) -> None:
        self._commits = commits
        self._turns: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        """By project, so that the same submission, sent twice, finds its twin whole."""

    async def submit(self, upload: Submission, request: str) -> tuple[int, bool]:
        """Return the batch's id, and whether it was there before this request."""
        commits = self._commits
        if not upload.is_large or upload.spec.into is not None:
            return await commits.request(
                lambda state: submit.submit(
                    commits.reader, upload, request, state, commits.arriving
                )
            )
        async with self._turns[upload.project]:
            begun = await commits.request(partial(self._begin, upload, request))
            if not isinstance(begun, Writer):
                return begun
            commits.arriving[begun.batch] = upload.project
            try:
                for parts in upload.slices():
                    await commits.request(partial(self._write, begun, parts))
                return await commits.request(partial(self._finish, begun, request))
            finally:
                del commits.arriving[begun.batch]

    def _begin(self, upload: Submission, request: str, state: State) -> Writer | tuple[int, bool]:
        reader = self._commits.reader
        if found := submit.existing(reader, upload, request, state):
            return found
        submit.check(reader, upload, state)
        return Writer(reader.database, upload, state)

    def _write(self, writer: Writer, parts: list[Part], state: State) -> None:
        others = {b: p for b, p in self._commits.arriving.items() if b != writer.batch}
        submit.check_inputs(writer.upload, parts)
        submit.refuse_overlaps(self._commits.reader, state, writer.upload, lambda: parts, others)
        writer.write(parts, state)

    def _finish(self, writer: Writer, request: str, state: State) -> tuple[int, bool]:
        reader = self._commits.reader
        if found := submit.existing(reader, writer.upload, request, state):
            return found
        submit.check(reader, writer.upload, state)
        control.submit(state, *writer.finish(reader, request, state))
        return writer.batch, False
