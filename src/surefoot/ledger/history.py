"""List what has happened to a batch, a step or a job, in the order in which it happened."""

from collections.abc import Iterator
from heapq import merge

from surefoot.core.explain.ended import attempt_in_words
from surefoot.ledger.addresses import JobRange, Scope
from surefoot.ledger.job_queries import attempt_view
from surefoot.ledger.reader import LedgerReader
from surefoot.protocol.views import HistoryEntry

_Numbered = tuple[int, HistoryEntry]
"""An entry with its sequence number, which gives its place in the batch's history."""


def history(ledger: LedgerReader, scope: Scope) -> Iterator[HistoryEntry]:
    streams = [_events(ledger, scope), *(_attempt_events(ledger, part) for part in scope.parts)]
    return (entry for _, entry in merge(*streams, key=lambda pair: pair[0]))


def history_without_attempts(ledger: LedgerReader, scope: Scope) -> Iterator[HistoryEntry]:
    return (entry for _, entry in _events(ledger, scope))


def _events(ledger: LedgerReader, scope: Scope) -> Iterator[_Numbered]:
    names, covered = {p.step.id: p.step.name for p in scope.parts}, scope.positions_by_step()
    for row in ledger.batches.history(scope.batch.id):
        if row.step is None:
            address = str(row.batch)
            if row.event == "ended" and scope.address != address:
                continue
        elif row.step not in names:
            continue
        elif row.position is None:
            address = f"{row.batch}/{names[row.step]}"
        elif row.position in covered[row.step]:
            address = ledger.specs.step(row.step).address(row.position)
        else:
            continue
        entry = HistoryEntry(at=row.at, address=address, event=row.event, message=row.message)
        yield row.sequence, entry


def _attempt_events(ledger: LedgerReader, part: JobRange) -> Iterator[_Numbered]:
    step = part.step.id
    for row in ledger.attempts.starts_and_ends(step, part.positions):
        if row.sequence == row.started_sequence:
            at, event, reason = row.started_at, "started", None
            message = f"attempt {row.number} on {row.node}"
        else:
            attempt = attempt_view(ledger, step, row)
            at, event, reason = row.ended_at, "finished", row.reason
            message = "; ".join((attempt_in_words(attempt), *attempt.evidence))
        assert at is not None
        address = ledger.specs.step(step).address(row.position)
        entry = HistoryEntry(at=at, address=address, event=event, reason=reason, message=message)
        yield row.sequence, entry
