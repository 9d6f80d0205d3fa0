"""Record the files that a node kept from a failed attempt, for `debug` and `get --live`.

They are stored like a checkpoint that no job resumes from, so they last as long as their batch.
"""

from surefoot.core.model.entities import Attempt
from surefoot.ledger.reader import LedgerReader
from surefoot.ledger.tables.checkpoints import CheckpointRow
from surefoot.ledger.tables.objects import Holder
from surefoot.protocol import codec
from surefoot.server.transaction import Transaction
from surefoot.spec.files import File, is_valid_file


def _key(attempt: int) -> str:
    return f"failed attempt {attempt}"  # No cache key has this form.


def save(tx: Transaction, attempt: Attempt, reported: list[File]) -> None:
    files = [
        file
        for file in reported
        if is_valid_file(file) and not (file.path.startswith("/") or file.in_place or file.url)
    ]
    ledger, stored = tx.ledger, tx.ledger.specs.step(attempt.job.step.id)
    # The attempt's own id may already belong to a checkpoint that the attempt saved.
    row = CheckpointRow(tx.state.next_id(), stored.id, codec.encode(files))
    ledger.checkpoints.save(stored.project, _key(attempt.id), row, stored.batch)
    holder = Holder("checkpoint", row.id, stored.project)
    ledger.objects.replace_references(holder, [file.digest for file in files])


def kept(ledger: LedgerReader, project: str, attempt: int) -> list[File]:
    """Return the files that were kept from an attempt, except those that `gc` has removed."""
    row = ledger.checkpoints.get(project, _key(attempt))
    files = codec.decode(row.files, list[File]) if row else []
    removed = {row.digest for row in ledger.objects.tombstones(file.digest for file in files)}
    return [file for file in files if file.digest not in removed]
