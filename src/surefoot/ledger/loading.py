"""Read live work back into the core's objects. The cost follows live work, never history."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from surefoot.core.intervals import Intervals
from surefoot.core.model import Attempt, Batch, Job, Node, Standing, Step
from surefoot.core.state import State
from surefoot.ledger.database import Database, Row
from surefoot.spec.settings import Settings
from surefoot.spec.text import from_bytes
from surefoot.wire import codec
from surefoot.wire.resources import Resources
from surefoot.wire.states import UNFINISHED, JobState, NodeState, Reason


def load_state(database: Database, node_lost_after_seconds: float, wall: float) -> State:
    state = State(database.one("last_id")["last_id"], node_lost_after_seconds)
    state.wall = wall
    state.nodes = {row["id"]: node_from(row) for row in database.all("live_nodes")}
    for row in database.all("live_batches"):
        state.admit(load_batch(database, row, state.nodes))
    return state


def load_batch(database: Database, row: Row, nodes: Mapping[str, Node]) -> Batch:
    batch = Batch(row["id"], ended_at=row["ended_at"], sequence=row["sequence"])
    batch.steps = [
        _load_step(database, batch, step, nodes) for step in database.all("steps", batch=batch.id)
    ]
    return batch


def _load_step(database: Database, batch: Batch, row: Row, nodes: Mapping[str, Node]) -> Step:
    settings = codec.decode(row["settings"], Settings)
    counts = {state: row[state] for state in JobState}
    step = Step(row["id"], batch, row["name"], row["total"], settings, counts)
    step.paused, step.cancelled = bool(row["paused"]), bool(row["stopped"])
    saved = defaultdict(list)
    for span in database.rows("spans", step=step.id, start=0, stop=step.total):
        saved[standing_from(span)].append(range(span["start"], span["stop"]))
    step.spans.update({standing: Intervals(spans) for standing, spans in saved.items()})
    for job_row in _job_rows(database, step, range(step.total), UNFINISHED):
        job = step.jobs[job_row["position"]] = _job_from(step, job_row)
        if current := job_row["current_attempt"]:
            attempt = database.one("attempt", step=step.id, position=job.position, id=current)
            job.attempt = _attempt_from(job, attempt, nodes[attempt["node"]])
    return step


def load_ended_jobs(
    database: Database, step: Step, positions: range, states: Sequence[JobState]
) -> list[Job]:
    return [_job_from(step, row) for row in _job_rows(database, step, positions, states)]


def _job_rows(
    database: Database, step: Step, positions: range, states: Sequence[JobState]
) -> Iterator[Row]:
    bounds = {"start": positions.start, "stop": positions.stop, "limit": len(positions)}
    for state in states:
        if step.counts[state]:
            yield from database.rows("jobs_in_state", step=step.id, state=state, **bounds)


def standing_from(row: Row) -> Standing:
    return Standing(JobState(row["state"]), reason_from(row["reason"]))


def reason_from(value: str | None) -> Reason | None:
    return Reason(value) if value else None


def _job_from(step: Step, row: Row) -> Job:
    return Job(
        step,
        row["position"],
        standing_from(row),
        attempts_made=row["attempts"],
        failures=row["failures"],
        losses=row["losses"],
        memory_bytes=row["memory_bytes"],
    )


def _attempt_from(job: Job, row: Row, node: Node) -> Attempt:
    attempt = Attempt(row["id"], job, node, row["number"], _resources_from(row))
    attempt.started_at, attempt.started_sequence = row["started_at"], row["started_sequence"]
    if row["stop_state"]:
        attempt.stop = Standing(JobState(row["stop_state"]), reason_from(row["stop_reason"]))
    return attempt


def node_from(row: Row) -> Node:
    node = Node(row["id"], row["name"], row["pool"], _resources_from(row), row["started_at"])
    node.position = row["position"]
    if row["ended_at"] is not None:
        node.state, node.reason = NodeState(row["state"]), reason_from(row["reason"])
        node.evidence, node.ended_at = from_bytes(row["evidence"] or b""), row["ended_at"]
    return node


def _resources_from(row: Row) -> Resources:
    return Resources(row["millicpus"], row["memory_bytes"], row["gpus"], row["disk_bytes"])
