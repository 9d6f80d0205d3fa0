"""Write a round's notifications to the ledger, in the same commit as their causes."""

from surefoot.core.notifications import events
from surefoot.core.notifications.messages import Message, compose
from surefoot.ledger import job_queries
from surefoot.ledger.addresses import resolve
from surefoot.ledger.causes import count_by_cause
from surefoot.ledger.reader import LedgerReader
from surefoot.server.batches.causes import add_causes
from surefoot.server.transaction import Transaction
from surefoot.spec.notify import is_address
from surefoot.spec.text import printable


def record_notifications(tx: Transaction, stuck_after_seconds: float) -> bool:
    """Return whether the round has any. Call this last, so that the messages' counts are final."""
    found = events.of_round(tx.state, stuck_after_seconds)
    for occurrence in found:
        batch, event, destinations, obstacle = occurrence
        message = _message(tx.ledger, occurrence, tx.state.wall)
        for destination in destinations:
            text = message if is_address(destination) else message.for_chat()
            tx.ledger.notifications.insert(tx.state.next_id(), batch.id, event, destination, text)
        if obstacle:
            tx.state.record(batch, event, printable(obstacle.message))
    if found:
        tx.ledger.settings.save_last_id(tx.state.last_id)
    if tx.state.changes.notifications:
        tx.save()
    return bool(found)


def _message(ledger: LedgerReader, occurrence: events.Occurrence, wall: float) -> Message:
    scope = resolve(ledger, str(occurrence.batch.id))
    status = job_queries.status(ledger, scope, wall)
    if status.counts.unsuccessful and not occurrence.why:
        # A notification never quotes a log, so it does not tell error messages apart.
        causes = count_by_cause(ledger, scope, by_error=False)
        add_causes(status, ledger, scope, causes, lambda _: "")
    awaits_client = scope.batch.collected is not None
    return compose(occurrence.event, status, occurrence.why, awaits_client)
