"""Split a control request for very many job rows over several rounds.

Other callers then do not have to wait for all of it. The reply, the history entry and the
idempotency key belong to the last round. So an interrupted request has not been acknowledged, and
it does the remaining work when it is sent again.
"""

from collections.abc import Callable
from functools import partial

from surefoot.ledger.addresses import JobRange, Scope, find_batch
from surefoot.ledger.reader import LedgerReader
from surefoot.protocol.states import UNFINISHED, UNSUCCESSFUL, Action, JobState
from surefoot.protocol.views import Steer
from surefoot.server.batches import control
from surefoot.server.commit_queue import CommitQueue
from surefoot.server.transaction import Transaction

_ROWS_PER_ROUND = 1000
_STATES_CHANGED = {
    Action.CANCEL: UNFINISHED,
    Action.SKIP: (*UNFINISHED, JobState.FAILED),
    Action.RETRY: UNSUCCESSFUL,
    Action.OMIT: (*UNFINISHED, *UNSUCCESSFUL),
    Action.REDO: (JobState.SUCCEEDED, JobState.OMITTED),
}


def _cut(
    ledger: LedgerReader, action: Action, parts: list[JobRange]
) -> tuple[list[JobRange], list[JobRange]]:
    """Split `parts` into a slice with about one round's rows, and the rest.

    If all the rows fit in one round, the slice is empty.
    """
    room = _ROWS_PER_ROUND
    for at, part in enumerate(parts):
        positions = sorted(
            row.position
            for state in _STATES_CHANGED.get(action, ())
            if part.step.count(state)
            for row in ledger.jobs.in_state(part.step.id, part.positions, state, limit=room + 1)
        )
        if len(positions) > room:
            first = JobRange(part.step, range(part.positions.start, positions[room]))
            return [*parts[:at], first], [part.starting_at(positions[room]), *parts[at + 1 :]]
        room -= len(positions)
    return [], parts


async def apply(
    commits: CommitQueue,
    action: Action,
    find: Callable[[], Scope],
    body: Steer,
    key: str | None,
    who: str,
) -> tuple[str, int]:
    """Apply `action` in as many rounds as needed. Return the address and how many jobs changed.

    `find` resolves the address, and checks that the caller may control it.
    """
    scope, changed, is_sliced = find(), 0, False
    left = scope.parts

    def decide(is_first: bool, tx: Transaction) -> tuple[str, int] | None:
        nonlocal changed, left, scope, is_sliced
        if is_first:
            left = (scope := find()).parts
        asked = scope._replace(batch=find_batch(tx.ledger, scope.batch.id))
        first, rest = _cut(tx.ledger, action, left)
        if first and control.may_go_in_slices(tx.ledger, action, asked, key):
            is_sliced = True
            changed += control.apply_to_slice(tx, action, asked._replace(parts=first), who)
            left = rest
            return None
        # A job that an earlier round retried may have failed again. It must not be retried twice.
        is_rest = action in (Action.RETRY, Action.REDO)
        last = asked._replace(parts=left) if is_rest else asked
        return control.apply(tx, action, last, body, key, who, changed)

    def stop_editing(tx: Transaction) -> None:
        tx.state.pending.batches_being_edited.pop(scope.batch.id, None)

    may_use_reserve = action is Action.CANCEL
    try:
        done = await commits.request(partial(decide, True), may_use_reserve)
        while done is None:
            done = await commits.request(partial(decide, False), may_use_reserve)
        return done
    finally:
        if is_sliced:
            commits.post(stop_editing)
