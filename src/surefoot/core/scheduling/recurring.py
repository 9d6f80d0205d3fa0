"""Decide whether a recurring batch is due, and what happens when a scheduled time is missed.

A schedule's next time only moves forward, and it is saved in the commit that submits the batch. So
a restart, a failover or a clock that goes back cannot submit a batch twice for the same time.
"""

from itertools import islice
from typing import NamedTuple

from surefoot.core.model.schedules import Schedule
from surefoot.protocol.schedules import ScheduleOutcome
from surefoot.spec import cron
from surefoot.spec.limits import MAX_CAUGHT_UP

_LATE_AFTER_SECONDS = 60.0


class ScheduleDecision(NamedTuple):
    """What to do about one scheduled time."""

    outcome: ScheduleOutcome
    due_at: float


def next_time(schedule: Schedule, after: float) -> float | None:
    return next(cron.times(schedule.rule.cron, schedule.rule.zone, after), None)


def is_due(schedule: Schedule, now: float, is_overlapping: bool) -> bool:
    due_at, is_waiting = schedule.progress.next_at, schedule.progress.last_outcome == "waiting"
    return due_at is not None and due_at <= now and not (is_waiting and is_overlapping)


def decide(schedule: Schedule, now: float, is_overlapping: bool) -> ScheduleDecision:
    """Decide about a schedule that is due. `is_overlapping` means that its last batch is live."""
    rule, progress = schedule.rule, schedule.progress
    first = progress.next_at
    assert first is not None
    kept = MAX_CAUGHT_UP if rule.missed == "all" else 1
    recent = islice(cron.times(rule.cron, rule.zone, now, backwards=True), kept)
    due_at = max(first, min(recent, default=first))
    is_late = now - due_at > _LATE_AFTER_SECONDS
    if is_late and rule.missed == "skip" and progress.last_outcome != "waiting":
        return ScheduleDecision("missed", due_at)
    if not is_overlapping or rule.overlap == "allow":
        return ScheduleDecision("submitted", due_at)
    # When catching up on missed times, the later runs must wait. Otherwise they would all be
    # skipped because they overlap the first.
    is_backlog = is_late or due_at <= (progress.last_submitted_at or 0)
    is_skipped = rule.overlap == "skip" and not (is_backlog and rule.missed == "all")
    return ScheduleDecision("overlapped" if is_skipped else "waiting", due_at)


def replaces_last_batch(schedule: Schedule, decision: ScheduleDecision, now: float) -> bool:
    """Return whether to cancel the schedule's live batch, so that the next batch can start."""
    is_latest = (next_time(schedule, decision.due_at) or now + 1) > now
    return decision.outcome == "waiting" and schedule.rule.overlap == "replace" and is_latest


def record(schedule: Schedule, decision: ScheduleDecision, message: str) -> None:
    progress = schedule.progress
    progress.last_outcome, progress.last_due_at = decision
    progress.last_message = message
    if decision.outcome != "waiting":
        progress.next_at = next_time(schedule, decision.due_at)
