"""Count the time for which a batch has run.

A batch is *idle* while it has ended, and while it is paused with no job running. All other time
since its submission counts, including the time that its jobs wait for a node.
"""

from typing import NamedTuple

from surefoot.core.model.entities import Batch
from surefoot.protocol.states import JobState

_SHORTEST_SAVED_SECONDS = 1.0
"""A shorter idle period is left out of the batch's time, but is not cut out of its timeline."""


class IdlePeriod(NamedTuple):
    """A time during which a batch was idle, and after which it ran again."""

    start: float
    stop: float


def is_idle(batch: Batch) -> bool:
    # This runs in every round. The last steps end last, so the search is usually over at once.
    return not batch.unpublished and not any(
        step.saved.counts[JobState.RUNNING] if step.saved.paused else step.unfinished
        for step in reversed(batch.steps)
    )


def update(batch: Batch, now: float) -> IdlePeriod | None:
    """Stop or restart the batch's clock. Return the idle period to save, if one has ended."""
    # A batch from an older format has `ended_at`, but no `idle_since`.
    since = batch.ended_at if batch.idle_since is None else batch.idle_since
    if is_idle(batch):
        batch.idle_since = now if since is None else since
        return None
    batch.idle_since = None
    if since is None or now <= since:
        return None
    batch.idle_seconds += now - since
    return IdlePeriod(since, now) if now - since >= _SHORTEST_SAVED_SECONDS else None
