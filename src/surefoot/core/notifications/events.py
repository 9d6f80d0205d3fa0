"""Decide which events a round has caused, and who is told of each.

`Batch.notified` is saved in the same commit as the messages, so that no restart repeats an event.
"""

from typing import NamedTuple

from surefoot.core.model.entities import Batch
from surefoot.core.model.state import State
from surefoot.core.notifications.stuck import why_stuck
from surefoot.protocol.states import JobState
from surefoot.protocol.views import Why
from surefoot.spec.notify import Event, Notify

_REVIEW_SECONDS = 1.0
# A long queue is reviewed less often, so that reviews take about 1% of the server's time.
_BATCHES_REVIEWED_PER_SECOND = 100


class Occurrence(NamedTuple):
    """An event of one batch, with everyone who has asked for it."""

    batch: Batch
    event: Event
    destinations: list[str]
    why: Why | None = None
    """The obstacle of a batch that is stuck."""


def subscribe(state: State, batch: Batch, request: Notify | None) -> None:
    """Add a submission's request to those of the batch that the submission has made or joined."""
    if request and request not in batch.notify:
        batch.notify += (request,)
        state.changes.notifications[batch] = None


def on_moved(state: State, batch: Batch) -> None:
    """Let `stuck` be reported again, because the new project has its own quotas and recipients."""
    batch.stuck_since = None
    _set_notified(state, batch, batch.notified - {Event.STUCK})


def destinations(batch: Batch, event: Event) -> list[str]:
    """List each destination once, even if both the batch and its project name it."""
    requests = (*batch.notify, batch.account.project.notify)
    wanted = (request for request in requests if request and event in request.on)
    return list(dict.fromkeys(name for request in wanted for name in request.to))


def of_round(state: State, stuck_after_seconds: float) -> list[Occurrence]:
    """Return the round's events. Call this once, after the round's other changes are saved."""
    effects, found = state.effects, []
    for batch in effects.batches_with_failures:
        # The failure may have been refunded since, because its node was quarantined.
        has_failed_job = any(step.saved.counts[JobState.FAILED] for step in batch.steps)
        if has_failed_job and (to := _not_yet_told(batch, Event.FIRST_FAILURE)):
            _set_notified(state, batch, batch.notified | {Event.FIRST_FAILURE})
            found.append(Occurrence(batch, Event.FIRST_FAILURE, to))
    for attempt in effects.starts:
        batch = attempt.job.step.batch
        batch.stuck_since = None
        if batch.notified:
            _set_notified(state, batch, batch.notified - {Event.STUCK})
    for batch in {each.id: each for each in effects.newly_ended_batches}.values():
        # A retry in the same round has reopened a batch that is live, and it will end again.
        if batch.id not in state.batches:
            _set_notified(state, batch, frozenset())
            if to := destinations(batch, Event.ENDED):
                found.append(Occurrence(batch, Event.ENDED, to))
    if state.now >= state.hints.review_stuck_at:
        pause = max(_REVIEW_SECONDS, len(state.batches) / _BATCHES_REVIEWED_PER_SECOND)
        state.hints.review_stuck_at = state.now + pause
        found += _newly_stuck(state, stuck_after_seconds)
    return found


def has_unreported_stuck_batch(state: State) -> bool:
    """Return whether a message will be due, even if nothing else happens until then."""
    return any(_unreported_obstacle(state, batch) for batch in state.batches.values())


def _unreported_obstacle(state: State, batch: Batch) -> Why | None:
    has_requests = batch.notify or batch.account.project.notify
    return why_stuck(state, batch) if has_requests and _not_yet_told(batch, Event.STUCK) else None


def _newly_stuck(state: State, after_seconds: float) -> list[Occurrence]:
    found = []
    for batch in state.batches.values():
        why = _unreported_obstacle(state, batch)
        if why is None:
            batch.stuck_since = None
        elif batch.stuck_since is None:
            batch.stuck_since = state.now
        elif state.now - batch.stuck_since >= after_seconds:
            batch.stuck_since = None
            _set_notified(state, batch, batch.notified | {Event.STUCK})
            found.append(Occurrence(batch, Event.STUCK, destinations(batch, Event.STUCK), why))
    return found


def _not_yet_told(batch: Batch, event: Event) -> list[str]:
    return [] if event in batch.notified else destinations(batch, event)


def _set_notified(state: State, batch: Batch, notified: frozenset[Event]) -> None:
    if notified != batch.notified:
        batch.notified = notified
        state.changes.notifications[batch] = None
