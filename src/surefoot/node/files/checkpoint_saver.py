"""Save a checkpoint when a job asks for it.

The checkpoint is copied and sent to the store. The job gets its answer when the server has
acknowledged the checkpoint.
"""

import asyncio
from collections.abc import Callable, Sequence
from functools import partial

from surefoot.errors import Forbidden
from surefoot.node.files import checkpoints, stage_out
from surefoot.node.files.attempt_tracker import AttemptTracker, StagedAttempt
from surefoot.node.files.object_cache import ObjectCache
from surefoot.node.files.server_requests import cause_of, will_pass
from surefoot.node.files.thread_pool import ThreadPool
from surefoot.protocol import link
from surefoot.spec.files import File, OutputPath
from surefoot.spec.text import to_bytes

_POLL_SECONDS = 0.1
_RETRY_SECONDS = 0.5
_THREADS = 4
_STALE = "the checkpoint was not saved, as this is no longer the job's current attempt"


class CheckpointSaver:
    """Polls running attempts for checkpoint requests, and saves the checkpoints in threads."""

    def __init__(
        self,
        tracker: AttemptTracker,
        object_cache: ObjectCache,
        deliver: Callable[[Sequence[File], int], None],
        is_linked: Callable[[], bool],
        on_news: Callable[[], None],
    ) -> None:
        self._tracker = tracker
        self._object_cache = object_cache
        self._deliver = deliver
        self._is_linked = is_linked
        self._on_news = on_news
        self._workers = ThreadPool(_THREADS)
        self._latest: dict[StagedAttempt, int] = {}
        """The number of each watched attempt's latest checkpoint. Only that one matters."""
        self._polling: asyncio.TimerHandle | None = None

    def close(self) -> None:
        self._workers.close()
        self._latest.clear()

    def watch(self, staged: StagedAttempt) -> None:
        if staged.manifest.checkpoint:
            self._latest[staged] = 0
            checkpoints.take_up(to_bytes(staged.manifest.control))
            self._poll_soon()

    def _poll_soon(self) -> None:
        if self._latest and not self._polling:
            self._polling = asyncio.get_running_loop().call_later(_POLL_SECONDS, self._poll)

    def _poll(self) -> None:
        self._polling = None
        for staged in list(self._latest):
            control = to_bytes(staged.manifest.control)
            if staged.ended or not self._tracker.is_wanted(staged):
                del self._latest[staged]
            elif checkpoints.take_request(control):
                self._latest[staged] += 1
                declared = [OutputPath(staged.manifest.checkpoint or "")]
                work = partial(
                    stage_out.copy_of, staged.manifest, declared, self._object_cache.objects
                )
                self._workers.run(work, partial(self._on_copied, staged, self._latest[staged]))
            elif staged.saved and not self._is_linked():
                checkpoints.let_go_on(control)
        self._poll_soon()

    def _on_copied(self, staged: StagedAttempt, number: int, files: list[File] | Exception) -> None:
        if isinstance(files, Exception):
            cause = cause_of(files).replace("the output", "the checkpoint")
            checkpoints.answer(to_bytes(staged.manifest.control), cause)
        elif self._latest.get(staged) == number:
            work = partial(self._deliver, files, staged.manifest.attempt)
            self._workers.run(work, partial(self._on_delivered, staged, number, files))

    def _on_delivered(
        self, staged: StagedAttempt, number: int, files: list[File], error: Exception | None
    ) -> None:
        control = to_bytes(staged.manifest.control)
        if self._latest.get(staged) != number:
            self._object_cache.note(files)
        elif error is None:
            self._object_cache.note(files)
            self._tracker.on_checkpoint_stored(
                staged, link.Saved(staged.manifest.attempt, number, files)
            )
            self._on_news()
        elif will_pass(error) and not isinstance(error, Forbidden):
            checkpoints.let_go_on(control)
            asyncio.get_running_loop().call_later(
                _RETRY_SECONDS, self._on_copied, staged, number, files
            )
        else:
            checkpoints.answer(control, _STALE if isinstance(error, Forbidden) else cause_of(error))

    def on_noted(self, staged: StagedAttempt, number: int, is_accepted: bool) -> None:
        if self._latest.get(staged) == number:
            checkpoints.answer(to_bytes(staged.manifest.control), None if is_accepted else _STALE)
