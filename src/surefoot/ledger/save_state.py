"""Write the core's changes into the open transaction."""

import msgspec

from surefoot.core.model.jobs import Batch, Step
from surefoot.core.model.nodes import Node
from surefoot.core.model.state import Changes
from surefoot.ledger import rows
from surefoot.ledger.drivers.base import Database
from surefoot.ledger.job_queries import Reader
from surefoot.ledger.pools import save_pools
from surefoot.ledger.usage import add_usage
from surefoot.protocol import codec
from surefoot.protocol.views import NodeEvent
from surefoot.spec.text import to_bytes

_Values = dict[str, object]
_ANNOUNCED = (
    "id",
    "name",
    "project",
    "owner",
    "state",
    "total",
    "cached",
    "counts",
    "submitted_at",
    "ended_at",
)


def save(database: Database, changes: Changes, last_id: int) -> bool:
    """Write `changes` to the ledger, and return whether there was anything to save."""
    of_pools = changes.pools or changes.launches or changes.removed_pools or changes.prices
    if not (
        changes.batches
        or changes.nodes
        or changes.attempts
        or changes.batch_dependencies
        or of_pools
    ):
        return False
    _save_jobs(database, changes)
    _save_attempts(database, changes)
    add_usage(database, changes.usage)
    database.write("insert_price", [msgspec.structs.asdict(price) for price in changes.prices])
    for step in changes.steps:
        _save_step(database, step)
    database.write(
        "save_settings",
        [
            {"step": step.id, "settings": codec.encode(step.settings)}
            for step in changes.new_settings
        ],
    )
    database.write(
        "save_batch",
        [
            {"id": b.id, "ended_at": b.ended_at, "sequence": b.sequence, "touched": last_id}
            for b in changes.batches
        ],
    )
    for group in changes.groups:
        limits = msgspec.structs.asdict(group.limits)
        database.all("save_group", batch=group.batch.id, name=group.name, **limits)
    for batch in changes.batch_dependencies:
        database.all("delete_batch_after", batch=batch.id)
        database.write(
            "insert_batch_after", [{"batch": batch.id, "earlier": e} for e in batch.after]
        )
    database.write("save_node", [_node(node) for node in changes.nodes])
    database.write("insert_node_event", [_node_event(*each) for each in changes.node_events])
    save_pools(database, changes)
    database.write("insert_history", [happening._asdict() for happening in changes.history])
    database.write("insert_delivery", [_delivery(database, each) for each in changes.to_announce])
    database.all("save_counter", last_id=last_id)
    return True


def _delivery(database: Database, batch: Batch) -> _Values:
    reader = Reader(database)
    status = reader.status(reader.resolve(str(batch.id)), 0)
    data = {name: getattr(status, name) for name in _ANNOUNCED}
    body = codec.encode({"type": "batch.ended", "data": data})
    return {"batch": batch.id, "sequence": batch.sequence, "body": body}


def _save_jobs(database: Database, changes: Changes) -> None:
    database.write_guarded("reopen_job", [rows.job_row(job) for job in changes.reopened])
    superseded = [rows.job_row(job) for job in changes.superseded]
    database.write_guarded("supersede_job", superseded)
    database.write("supersede_attempts", superseded)
    reinstated = [rows.job_row(job) for job in changes.reinstated]
    database.write_guarded("reinstate_job", reinstated)
    database.write_guarded("reinstate_attempt", reinstated)
    ended = (job for job in changes.jobs if job.result and job not in changes.reinstated)
    database.write_guarded("accept_attempt", [rows.job_row(job) for job in ended])
    others = (job for job in changes.jobs if not job.result)
    database.write_guarded("save_job", [rows.job_row(job) for job in others])


def _save_attempts(database: Database, changes: Changes) -> None:
    write, changed = database.write_guarded, changes.attempts
    write("revive_attempt", [*map(rows.live_attempt_row, changes.revived)])
    database.write("insert_attempt", [*map(rows.new_attempt_row, changes.assigned)])
    write("delete_attempt", [*map(rows.live_attempt_row, changes.released)])
    write("end_attempt", [rows.ended_attempt_row(each) for each in changed if each.ending])
    write("save_live_attempt", [rows.live_attempt_row(each) for each in changed if not each.ending])


def _save_step(database: Database, step: Step) -> None:
    counts = {state.value: count for state, count in step.counts.items()}
    counts |= {"total": step.total, "cached": step.cached, "publishing": step.unpublished_at.count}
    database.all("save_step", id=step.id, paused=step.paused, stopped=step.cancelled, **counts)
    for (state, reason), intervals in step.spans.items():
        spans = [
            {"step": step.id, "state": state, "reason": reason or "", "start": start, "stop": stop}
            for start, stop in intervals.take_changes()
        ]
        database.write("delete_span", [span for span in spans if span["start"] is None])
        database.write("save_span", [span for span in spans if span["start"] is not None])


def _node_event(node: Node, id_: int, event: NodeEvent) -> _Values:
    output = None if event.output is None else to_bytes(event.output)
    return {**msgspec.structs.asdict(event), "node": node.id, "id": id_, "output": output}


def _node(node: Node) -> _Values:
    return {
        **msgspec.structs.asdict(node.capacity),
        "id": node.id,
        "name": node.name,
        "pool": node.pool,
        "state": node.state,
        "reason": node.reason,
        "evidence": node.evidence and to_bytes(node.evidence),
        "work_directory": to_bytes(node.work_directory),
        "traits": codec.encode(node.traits),
        "draining": node.draining,
        "position": node.spool_offset,
        "started_at": node.started_at,
        "held_since": node.billed_since,
        "joined": node.has_joined,
        "ended_at": node.ended_at,
    }
