"""Split a control request for very many job rows over several rounds.

Other callers then do not have to wait for all of it. The reply, the history entry and the
idempotency key belong to the last round. So an interrupted request has not been acknowledged, and
it does the remaining work when it is sent again.
"""

from collections.abc import Callable
from functools import partial

from surefoot.core.model.state import State
from surefoot.ledger.addresses import JobRange, Scope, find_batch
from surefoot.ledger.drivers.base import Database
from surefoot.protocol.states import UNFINISHED, UNSUCCESSFUL, Action, JobState
from surefoot.protocol.views import Steer
from surefoot.server.batches import control
from surefoot.server.commit_loop import CommitLoop

_ROWS_PER_ROUND = 1000
_STATES_CHANGED = {
    Action.CANCEL: UNFINISHED,
    Action.SKIP: (*UNFINISHED, JobState.FAILED),
    Action.RETRY: UNSUCCESSFUL,
    Action.REDO: (JobState.SUCCEEDED,),
}


def _cut(
    database: Database, action: Action, parts: list[JobRange]
) -> tuple[list[JobRange], list[JobRange]]:
    """Split `parts` into a slice with about one round's rows, and the rest.

    If all the rows fit in one round, the slice is empty.
    """
    room = _ROWS_PER_ROUND
    for at, part in enumerate(parts):
        positions = sorted(
            row["position"]
            for state in _STATES_CHANGED.get(action, ())
            if part.step[state]
            for row in database.all(
                "succeeded_jobs" if state is JobState.SUCCEEDED else "jobs_in_state",
                state=state,
                limit=room + 1,
                **part.bounds(),
            )
        )
        if len(positions) > room:
            first = JobRange(part.step, range(part.positions.start, positions[room]))
            return [*parts[:at], first], [part.starting_at(positions[room]), *parts[at + 1 :]]
        room -= len(positions)
    return [], parts


async def steer(
    commits: CommitLoop, action: Action, find: Callable[[], Scope], body: Steer, key: str | None
) -> tuple[str, int]:
    """Apply `action` in as many rounds as needed. Return the address and how many jobs changed.

    `find` resolves the address, and checks that the caller may control it.
    """
    scope, changed = find(), 0
    left = scope.parts

    def decide(is_first: bool, state: State) -> tuple[str, int] | None:
        nonlocal changed, left, scope
        reader = commits.reader
        if is_first:
            left = (scope := find()).parts
        asked = scope._replace(batch=find_batch(reader.database, scope.batch["id"]))
        first, rest = _cut(reader.database, action, left)
        if first and control.may_go_in_slices(reader, action, asked, key):
            changed += control.steer_some(reader, action, asked._replace(parts=first), state)
            left = rest
            return None
        # A job that an earlier round retried may have failed again. It must not be retried twice.
        is_rest = action in (Action.RETRY, Action.REDO)
        last = asked._replace(parts=left) if is_rest else asked
        return control.steer(reader, action, last, body, key, state, changed)

    may_use_reserve = action is Action.CANCEL
    try:
        done = await commits.request(partial(decide, True), may_use_reserve)
        while done is None:
            done = await commits.request(partial(decide, False), may_use_reserve)
        return done
    finally:
        commits.state.batches_being_edited.pop(scope.batch["id"], None)
