"""Decide whether a recurring batch is due, and what happens when a scheduled time is missed.

A schedule's next time only moves forward, and it is saved in the commit that submits the batch. So
a restart, a failover or a clock that goes back cannot submit a batch twice for the same time.
"""

from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple

from surefoot.protocol.schedules import Outcome, Progress, Recurrence
from surefoot.spec import cron
from surefoot.spec.limits import MAX_CAUGHT_UP

_LATE_AFTER_SECONDS = 60.0


class Verdict(NamedTuple):
    """The decision about one scheduled time."""

    outcome: Outcome
    due_at: float


@dataclass(slots=True, eq=False)
class Schedule:
    """A recurring batch: the rule for when it is submitted, and how far it has got."""

    id: int
    project: str
    name: str
    owner: str
    rule: Recurrence
    progress: Progress

    def after(self, at: float) -> float | None:
        return next(cron.times(self.rule.cron, self.rule.zone, at), None)

    def is_due(self, now: float, is_overlapping: bool) -> bool:
        due_at, is_waiting = self.progress.next_at, self.progress.last_outcome == "waiting"
        return due_at is not None and due_at <= now and not (is_waiting and is_overlapping)

    def judge(self, now: float, is_overlapping: bool) -> Verdict:
        rule, first = self.rule, self.progress.next_at
        assert first is not None
        kept = MAX_CAUGHT_UP if rule.missed == "all" else 1
        recent = islice(cron.times(rule.cron, rule.zone, now, backwards=True), kept)
        due_at = max(first, min(recent, default=first))
        is_late, has_waited = (
            now - due_at > _LATE_AFTER_SECONDS,
            self.progress.last_outcome == "waiting",
        )
        if is_late and rule.missed == "skip" and not has_waited:
            return Verdict("missed", due_at)
        if not is_overlapping or rule.overlap == "allow":
            return Verdict("submitted", due_at)
        # When catching up on missed times, the later runs must wait. Otherwise they would all be
        # skipped because they overlap the first.
        is_backlog = is_late or due_at <= (self.progress.last_submitted_at or 0)
        is_skipped = rule.overlap == "skip" and not (is_backlog and rule.missed == "all")
        return Verdict("overlapped" if is_skipped else "waiting", due_at)

    def replaces(self, verdict: Verdict, now: float) -> bool:
        is_latest = (self.after(verdict.due_at) or now + 1) > now
        return verdict.outcome == "waiting" and self.rule.overlap == "replace" and is_latest

    def note(self, verdict: Verdict, message: str) -> None:
        progress = self.progress
        progress.last_outcome, progress.last_due_at = verdict
        progress.last_message = message
        if verdict.outcome != "waiting":
            progress.next_at = self.after(verdict.due_at)
