"""Decide which batch goes next among the batches of one account.

Among equal priorities, the batch that has used the least goes first. Use is measured in
node-seconds: a job's largest share of any of its node's resources, multiplied by time. Every job
costs something, so every batch reaches the front in bounded time, however many jobs the other
batches have.
"""

from surefoot.core.model.entities import Attempt, Step
from surefoot.core.model.state import State

_UNKNOWN_JOB_SECONDS = 1.0
_LEAST_JOB_SECONDS = 0.001


def rank(state: State, step: Step) -> tuple[int, float, int]:
    batch = step.batch
    # A batch earns no credit by arriving late or by being idle.
    batch.served = max(batch.served, state.hints.fair_clock)
    return -step.settings.priority, batch.served + batch.expected, step.id


def on_assigned(state: State, attempt: Attempt) -> None:
    step = attempt.job.step
    state.hints.fair_clock = max(state.hints.fair_clock, step.batch.served)
    attempt.expected = attempt.share * (step.hints.typical_seconds or _UNKNOWN_JOB_SECONDS)
    step.batch.expected += attempt.expected


def on_started(state: State, attempt: Attempt) -> None:
    attempt.counted_since = state.now
    attempt.job.step.batch.running_share += attempt.share


def on_time_passed(state: State, seconds: float) -> None:
    for batch in state.batches.values():
        batch.served += batch.running_share * seconds


def on_attempt_removed(state: State, attempt: Attempt, seconds: float | None) -> None:
    step = attempt.job.step
    step.batch.expected -= attempt.expected
    if attempt.started_at is not None:
        step.batch.running_share -= attempt.share
    if seconds is not None:
        seconds = max(seconds, _LEAST_JOB_SECONDS)
        # A short job starts and ends within one report, so `on_time_passed` has not charged for its
        # time.
        step.batch.served += attempt.share * max(0, seconds - (state.now - attempt.counted_since))
        typical = step.hints.typical_seconds or seconds
        step.hints.typical_seconds = typical + (seconds - typical) / 8
