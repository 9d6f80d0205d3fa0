"""The part of `why` that is about the jobs that `set --first` chose."""

from collections.abc import Iterable

from surefoot.core.model.entities import Step
from surefoot.core.model.intervals import Both
from surefoot.spec.text import counted


def of_jobs(parts: Iterable[tuple[Step, range]], is_one_job: bool) -> list[str]:
    """Say how many of these unfinished jobs go first."""
    chosen = sum(_unfinished_first(step, positions) for step, positions in parts)
    if not chosen:
        return []
    subject = "it starts" if is_one_job else f"{counted(chosen, 'unfinished job')} will start"
    return [f"{subject} before the rest of the batch, because of set --first"]


def ahead_of(step: Step) -> list[str]:
    """Say which jobs of its batch go before a job of this step that does not go first."""
    rivals = (each for each in step.batch.steps if each.account is step.account)
    waiting = [each for each in rivals if each.saved.first_at and each.has_first_jobs()]
    return [
        f"the chosen jobs of {each.address} start before it, because of set --first"
        for each in waiting[:1]
    ]


def _unfinished_first(step: Step, positions: range) -> int:
    return sum(map(len, Both(step.saved.first_at, step.derived.unfinished_at).within(positions)))
