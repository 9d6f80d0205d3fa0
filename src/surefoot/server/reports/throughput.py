"""Estimate the recent throughput of each live batch. Being an estimate, it is not saved."""

from collections import deque

from surefoot.core.model.changes import Effects
from surefoot.core.model.entities import Batch
from surefoot.core.model.state import State
from surefoot.protocol.states import JobState

_EVERY_SECONDS = 1.0
_MARKS = 60


def _done(batch: Batch) -> int:
    return sum(
        step.saved.counts[JobState.SUCCEEDED]
        + step.saved.counts[JobState.FAILED]
        - step.saved.cached
        for step in batch.steps
    )


class Throughputs:
    """Tracks jobs per second for each live batch, over a sliding window of samples.

    A sample is added only when jobs have ended, so the window grows longer when jobs are slow.
    """

    def __init__(self) -> None:
        self._marks: dict[int, deque[tuple[float, int]]] = {}
        self._idle_seconds: dict[int, float] = {}
        """Each batch's idle time at the last sample. If it has grown, the samples are too old."""
        self._due_at = 0.0

    def on_committed(self, _effects: Effects, state: State) -> None:
        if state.now < self._due_at:
            return
        self._due_at = state.now + _EVERY_SECONDS
        self._marks = {id_: self._marks.get(id_) or deque(maxlen=_MARKS) for id_ in state.batches}
        for id_, marks in self._marks.items():
            done = _done(batch := state.batches[id_])
            is_stalled = not any(step.saved.counts[JobState.RUNNING] for step in batch.steps)
            is_set_back = marks and (done < marks[-1][1] or (done == marks[-1][1] and is_stalled))
            if is_set_back or self._has_been_idle(batch):
                # The batch was retried or held up, so its earlier rate predicts little.
                marks.clear()
            if not marks or done > marks[-1][1]:
                marks.append((state.now, done))
        self._idle_seconds = {id_: batch.idle_seconds for id_, batch in state.batches.items()}

    def _has_been_idle(self, batch: Batch) -> bool:
        idle_before = self._idle_seconds.get(batch.id, 0.0)
        return batch.idle_since is not None or batch.idle_seconds - idle_before >= _EVERY_SECONDS

    def on_reloaded(self) -> None:
        self._marks, self._due_at = {}, 0.0

    def jobs_per_second(self, state: State, batch: int) -> float | None:
        marks = self._marks.get(batch)
        if not marks or len(marks) < 2 or batch not in state.batches:
            return None
        if self._has_been_idle(state.batches[batch]):
            return None
        then, before = marks[0]
        return max(0, _done(state.batches[batch]) - before) / (state.now - then) or None
