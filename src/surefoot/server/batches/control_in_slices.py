"""Split a control request for very many job rows over several rounds.

Other callers then do not have to wait for all of it. The reply and the history entry belong to the
last round, and every earlier round saves how far it got. So an interrupted request has not been
acknowledged, and it does only the remaining work when it is sent again.
"""

import os
from bisect import bisect_right
from collections.abc import Callable
from functools import partial

from surefoot.ledger.addresses import JobRange, Scope, find_batch
from surefoot.ledger.reader import LedgerReader
from surefoot.ledger.tables.control_progress import ProgressRow
from surefoot.protocol.states import UNFINISHED, UNSUCCESSFUL, Action, JobState
from surefoot.protocol.views import Steer
from surefoot.server.batches import control
from surefoot.server.commit_queue import CommitQueue
from surefoot.server.transaction import Transaction

_ROWS_PER_ROUND = 1000
_FEW_JOBS = 4
"""Counting the rows of a piece this short would take longer than changing them."""
_STATES_CHANGED = {
    Action.CANCEL: UNFINISHED,
    Action.SKIP: (*UNFINISHED, *UNSUCCESSFUL),
    Action.RETRY: UNSUCCESSFUL,
    Action.REQUEUE: (JobState.RUNNING,),
    Action.OMIT: (*UNFINISHED, *UNSUCCESSFUL),
    Action.REDO: (JobState.SUCCEEDED, JobState.OMITTED),
}


def _cut(
    ledger: LedgerReader, action: Action, parts: list[JobRange]
) -> tuple[list[JobRange], list[JobRange]]:
    """Split `parts` into a slice with about one round's rows, and the rest.

    If all the rows fit in one round, the slice is empty.
    """
    if action not in _STATES_CHANGED:
        return [], parts
    room = _ROWS_PER_ROUND
    for at, part in enumerate(parts):
        if room <= 0:
            return parts[:at], parts[at:]
        is_piece = len(part.positions) < part.step.total
        if is_piece and len(part.positions) <= min(room, _FEW_JOBS):
            room -= len(part.positions)
            continue
        positions = sorted(
            row.position
            for state in _STATES_CHANGED[action]
            if part.step.count(state)
            for row in ledger.jobs.in_state(part.step.id, part.positions, state, limit=room + 1)
        )
        if len(positions) > room:
            first = JobRange(part.step, range(part.positions.start, positions[room]))
            return [*parts[:at], first], [part.starting_at(positions[room]), *parts[at + 1 :]]
        # A piece of a step takes work even if it has no rows, and there can be a million pieces.
        room -= max(len(positions), int(is_piece))
    return [], parts


def _not_yet_reached(parts: list[JobRange], progress: ProgressRow | None) -> list[JobRange]:
    if progress is None:
        return parts
    reached = progress.step, progress.position
    left = parts[bisect_right(parts, reached, key=lambda p: (p.step.id, p.positions.stop)) :]
    if left and left[0].step.id == progress.step:
        left[0] = left[0].starting_at(progress.position)
    return left


async def apply(
    commits: CommitQueue,
    action: Action,
    find: Callable[[], Scope],
    body: Steer,
    key: str | None,
    who: str,
    narrow: Callable[[LedgerReader, list[JobRange]], list[JobRange]] | None = None,
    blocked: int = 0,
) -> tuple[str, int]:
    """Apply `action` in as many rounds as needed. Return the address and how many jobs changed.

    `find` resolves the address, and checks that the caller may control it. In each round, `narrow`
    chooses which of that round's jobs to change.
    """
    scope, request = find(), key or os.urandom(16).hex()
    is_sliced = False

    def decide(is_first: bool, tx: Transaction) -> tuple[str, int] | None:
        nonlocal scope, is_sliced
        if is_first:
            scope = find()
        ledger, batch = tx.ledger, scope.batch.id
        asked = scope._replace(batch=find_batch(ledger, batch))
        if (already := ledger.batches.jobs_changed_by(batch, request)) is not None:
            return scope.address, already

        def only(parts: list[JobRange]) -> Scope:
            return asked._replace(parts=narrow(ledger, parts) if narrow else parts)

        progress = ledger.control_progress.get(batch, request)
        changed, left = progress.changed if progress else 0, _not_yet_reached(scope.parts, progress)
        first, rest = _cut(ledger, action, left)
        if first and (is_sliced or control.may_go_in_slices(ledger, action, asked)):
            is_sliced = True
            changed += control.apply_to_slice(tx, action, only(first), who)
            reached = ProgressRow(rest[0].step.id, rest[0].positions.start, changed)
            ledger.control_progress.save(batch, request, reached)
            return None
        # A job that an earlier round made run again must not be taken a second time, and a skip
        # would read again every row that it has skipped. Any other action ends with the whole
        # scope, which is what marks a step as cancelled.
        is_rest = narrow or action in (Action.RETRY, Action.REDO, Action.REQUEUE, Action.SKIP)
        last = only(left) if is_rest else asked
        done = control.apply(tx, action, last, body, request, who, changed, blocked)
        if progress:
            ledger.control_progress.delete(batch, request)
        return done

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
