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
PULLED_FORWARD, PUT_BACK = "first", "not_first"
"""The names under which `why` finds who made or removed a mark."""
_Jobs = Sequence[tuple[Step, range]]


def parse(text: str) -> bool:
    if text not in ("true", "false"):
        raise BadInput(f"{KEY} must be true or false, and not {quoted(text)}.")
    return text == "true"


def in_words(text: str, jobs: int) -> str:
    return f"{counted(jobs, 'job')} {'pulled to the front' if parse(text) else 'put back in order'}"


def pull_forward(state: State, chosen: _Jobs, who: str | None) -> int:
    """Mark jobs, and all that they depend on. Return how many of `chosen` have yet to succeed."""
    marked = _with_producers(chosen)
    for step, positions in marked.items():
        step.saved.first_at.update(positions)
        _on_marks_changed(state, step)
    for step in {step.account: step for step in marked}.values():
        for node in state.nodes.values():
            attempts.recall_prefetched_others(state, step, node.attempts.values())
    changed = sum(_not_succeeded(step, positions) for step, positions in chosen)
    if changed:
        for step, positions in marked.items():
            state.record_action(step, positions, PULLED_FORWARD, who)
    return changed


def put_back(state: State, chosen: _Jobs, who: str | None) -> int:
    """Remove the marks of these jobs only, and return how many of them have yet to succeed."""
    removed: dict[Step, list[range]] = {}
    for step, positions in chosen:
        removed.setdefault(step, []).extend(step.saved.first_at.remove(positions))
    changed = sum(_not_succeeded(step, run) for step, runs in removed.items() for run in runs)
    for step, runs in removed.items():
        _on_marks_changed(state, step)
        if changed and runs:
            state.record_action(step, runs, PUT_BACK, who)
    return changed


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
