"""Fix the problems that an audit found, by rebuilding derived data.

Jobs, attempts and results are the source of truth, and are never changed.
"""

from collections.abc import Sequence

from surefoot.ledger.audit import AuditFinding
from surefoot.ledger.tables.objects import TombstoneRow
from surefoot.ledger.writer import LedgerWriter


def repair(found: Sequence[AuditFinding], wall: float, new_id: int, ledger: LedgerWriter) -> None:
    ledger.audit.repair_shared_tables()
    while ledger.search.lacks_text():
        ledger.search.fill_in_some_text()
    for number in {each.batch for each in found if each.batch}:
        if batch := ledger.batches.get(number):
            ledger.audit.repair_batch(number, wall)
            ledger.usage.replace(number, ledger.usage.recount(batch))
    for holding in filter(None, (each.holding for each in found)):
        ledger.objects.replace_references(*holding)
    # Treat lost objects as if `gc` had deleted them. An object is then made or uploaded again when
    # something needs it.
    lost = {each.lost for each in found if each.lost}
    ledger.objects.save_tombstones(
        [TombstoneRow(digest, intermediate=False, deleted=new_id) for digest in lost]
    )
    for batch_id, segment in filter(None, (each.lost_log for each in found)):
        ledger.audit.mark_log_lost(batch_id, segment)
    ledger.settings.save_last_id(new_id)
