"""Fix the problems that an audit found, by rebuilding derived data.

Jobs, attempts and results are the source of truth, and are never changed.
"""

from collections.abc import Sequence

from surefoot.ledger import references, usage
from surefoot.ledger.audit import AuditFinding
from surefoot.ledger.drivers.base import Database, queries_named


def repair(database: Database, found: Sequence[AuditFinding], wall: float, new_id: int) -> None:
    for query in queries_named("mend_"):
        database.all(query)
    for number in {each.batch for each in found if each.batch}:
        if batch := database.one("batch", id=number):
            for query in queries_named("repair_"):
                database.all(query, batch=number, now=wall)
            database.all("delete_usage", batch=number)
            usage.add_usage(database, usage.recount(database, batch))
    for holding in filter(None, (each.holding for each in found)):
        references.hold_only(database, *holding)
    # Treat lost objects as if `gc` had deleted them. An object is then made or uploaded again when
    # something needs it.
    lost = {each.lost for each in found if each.lost}
    rows = [{"digest": each, "intermediate": False, "deleted": new_id} for each in lost]
    database.write("save_tombstone", rows)
    for batch_id, segment in filter(None, (each.lost_log for each in found)):
        database.all("write_off_log", batch=batch_id, segment=segment)
    database.all("save_counter", last_id=new_id)
