"""Carry out `set --first`, which marks jobs to start before the rest of their batch.

A mark belongs to a position, and not to a state, so it also holds when the job is retried.
"""

from collections.abc import Sequence

from surefoot.core.jobs import attempts
from surefoot.core.model.entities import Step
from surefoot.core.model.intervals import Intervals
from surefoot.core.model.state import State
from surefoot.errors import BadInput
from surefoot.spec.text import counted, quoted

KEY = "first"
"""The name under which `--first` travels among the settings of a `set` request."""
_Jobs = Sequence[tuple[Step, range]]


def parse(text: str) -> bool:
    if text not in ("true", "false"):
        raise BadInput(f"{KEY} must be true or false, and not {quoted(text)}.")
    return text == "true"


def in_words(text: str, jobs: int) -> str:
    return f"{counted(jobs, 'job')} {'pulled to the front' if parse(text) else 'put back in order'}"


def pull_forward(state: State, chosen: _Jobs) -> int:
    """Mark jobs, and all that they depend on. Return how many of `chosen` have yet to succeed."""
    marked = _with_producers(chosen)
    for step, positions in marked.items():
        step.saved.first_at.update(positions)
        _on_marks_changed(state, step)
    for step in {step.account: step for step in marked}.values():
        for node in state.nodes.values():
            attempts.recall_prefetched_others(state, step, node.attempts.values())
    return sum(_not_succeeded(step, positions) for step, positions in chosen)


def put_back(state: State, chosen: _Jobs) -> int:
    """Remove the marks of these jobs only, and return how many of them have yet to succeed."""
    removed = 0
    for step, positions in chosen:
        removed += sum(_not_succeeded(step, run) for run in step.saved.first_at.remove(positions))
    for step in dict.fromkeys(step for step, _ in chosen):
        _on_marks_changed(state, step)
    return removed


def _with_producers(chosen: _Jobs) -> dict[Step, Intervals]:
    found: dict[Step, Intervals] = {}
    todo = list(chosen)
    while todo:
        step, positions = todo.pop()
        known, new = found.setdefault(step, Intervals()), Intervals([positions])
        for run in known.within(positions):
            new.remove(run)
        known.add(positions)
        for run in new:
            for dependency in step.needs:
                todo += ((dependency.producer, each) for each in dependency.bands.producers_of(run))
    return found


def _on_marks_changed(state: State, step: Step) -> None:
    state.touch(step)
    state.requeue(step)
    state.queue.add(step)


def _not_succeeded(step: Step, positions: range) -> int:
    sets = step.derived.unfinished_at, step.derived.unsuccessful_at
    return sum(len(run) for each in sets for run in each.within(positions))
