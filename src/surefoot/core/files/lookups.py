"""Decide whether a failed lookup of a URL, a path or an image is tried again.

A lookup comes before a job's first attempt, because the cache key needs its result. A failure there
must not bypass the step's `retries`, so each step may repeat a lookup that many times.
"""

from surefoot.core.model.entities import Step
from surefoot.core.model.pending import PendingLookup
from surefoot.core.model.state import State
from surefoot.core.model.steps import FailedLookup
from surefoot.spec.text import counted

_LEAST_PAUSE_SECONDS = 1.0


def on_failed(state: State, lookup: PendingLookup, target: str, error: str) -> None:
    for step in lookup.waiting:
        before = step.hints.failed_lookups.get(target)
        count = before.count + 1 if before else 1
        pause = max(_LEAST_PAUSE_SECONDS, step.settings.retry_delay_seconds)
        step.hints.failed_lookups[target] = FailedLookup(error, count, state.now + pause)
        if final_error(step, target) is None:
            state.record(step.batch, "lookup_failed", f"{error}; trying again", step)


def final_error(step: Step, target: str) -> str | None:
    """Return the error with which the step's jobs fail, or None if the target may be looked up."""
    failed, settings = step.hints.failed_lookups.get(target), step.settings
    # `retry_on` limits retries to the exit codes that it lists.
    if failed is None or (failed.count <= settings.retries and not settings.retry_on):
        return None
    if failed.count == 1:
        return failed.error
    return f"{failed.error}. It was looked up {counted(failed.count, 'time')}"


def next_try_at(step: Step, target: str) -> float:
    failed = step.hints.failed_lookups.get(target)
    return failed.retry_at if failed else 0.0
