"""Load unfinished work from the ledger into the core's objects.

The cost depends on the amount of unfinished work, never on the size of the history.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from surefoot.core.costs import budgets
from surefoot.core.jobs.intervals import SavedIntervals
from surefoot.core.model.jobs import Attempt, Batch, Job, JobStatus, Step
from surefoot.core.model.nodes import Node
from surefoot.core.model.state import State
from surefoot.core.model.tenancy import Limit
from surefoot.core.scheduling.constraints import constraints_of_step
from surefoot.core.scheduling.recurring import Schedule
from surefoot.ledger.drivers.base import Database, Row
from surefoot.ledger.pools import load_pools
from surefoot.ledger.projects import load_projects
from surefoot.ledger.spec_cache import Specs
from surefoot.ledger.usage import load_prices
from surefoot.protocol import codec
from surefoot.protocol.link import Traits
from surefoot.protocol.resources import Resources
from surefoot.protocol.schedules import Progress, Recurrence
from surefoot.protocol.states import UNFINISHED, UNSUCCESSFUL, JobState, NodeState, Reason
from surefoot.spec.edges import Edge, runs_of
from surefoot.spec.settings import GroupLimits, Settings
from surefoot.spec.text import from_bytes


def load_state(database: Database, node_lost_after_seconds: float, wall: float) -> State:
    try:
        return _load_state(database, node_lost_after_seconds, wall)
    except (LookupError, TypeError, ValueError) as error:
        raise database.corrupt(f"its live work cannot be read ({error!r})") from error


def _load_state(database: Database, node_lost_after_seconds: float, wall: float) -> State:
    state = State(database.one("last_id")["last_id"], node_lost_after_seconds)
    state.wall = wall
    state.nodes = {row["id"]: node_from(row) for row in database.all("live_nodes")}
    load_pools(database, state, node_from)
    load_projects(database, state)
    state.prices = load_prices(database)
    state.limits = {
        r["name"]: Limit(r["name"], r["count"], r["per"]) for r in database.all("limits")
    }
    for id_, project, name, owner, rule, progress in database.all("schedules"):
        rest = codec.decode(rule, Recurrence), codec.decode(progress, Progress)
        state.schedules[id_] = Schedule(id_, project, name, owner, *rest)
    specs = Specs(database)
    for row in database.all("live_batches"):
        load_batch(database, specs, state, row)
    budgets.review_budgets(state, is_news=False)
    return state


def load_batch(
    database: Database, specs: Specs, state: State, row: Row
) -> tuple[Batch, list[Step]]:
    """Load a batch into `state`, and return the batch and the steps that were loaded.

    If the batch is already in `state`, only its new steps are loaded.
    """
    batch = state.batches.get(row["id"]) or state.batches_being_edited.get(row["id"])
    if is_new := batch is None:
        batch = Batch(
            row["id"],
            state.project(row["project"]).account(row["owner"]),
            ended_at=row["ended_at"],
            sequence=row["sequence"],
            has_webhook=bool(row["webhook"]),
        )
    assert batch
    for group in database.all("groups", batch=batch.id):
        batch.limit(group["name"], GroupLimits(group["max_failures"], group["max_parallel"]))
    rows = database.all("steps", batch=batch.id)[len(batch.steps) :]
    steps = [_load_step(database, specs, batch, step, state.nodes) for step in rows]
    for step in steps:
        for edges in database.all("edges", step=step.id):
            for edge in codec.decode(edges["edges"], list[Edge]):
                step.depend(edge)
    state.admit(batch, steps)
    earlier_batches = database.all("earlier_batches", batch=batch.id) if is_new else []
    batch.after |= {earlier["id"]: False for earlier in earlier_batches}
    for earlier in earlier_batches:
        if earlier["ended_at"] is not None:
            state.on_earlier_batch_ended(batch, earlier["id"], not earlier["unsuccessful"])
    return batch, steps


def _load_step(
    database: Database, specs: Specs, batch: Batch, row: Row, nodes: Mapping[str, Node]
) -> Step:
    settings = codec.decode(row["settings"], Settings)
    counts = {state: row[state] for state in JobState}
    step = Step(row["id"], batch, row["name"], row["total"], settings, counts, cached=row["cached"])
    step.paused, step.cancelled = bool(row["paused"]), bool(row["stopped"])
    stored = specs.step(step.id)
    step.always, step.is_unexpanded = stored.spec.always, stored.spec.is_unexpanded
    step.has_file_checks = stored.spec.has_files or stored.spec.late is not None
    step.has_own_workdir = stored.context.has_own_workdir(stored.spec)
    step.fixed_constraints = constraints_of_step(stored.spec, stored.context)

    def note(state: JobState, positions: range) -> None:
        if state is not JobState.SUCCEEDED:
            (step.unfinished_at if state in UNFINISHED else step.unsuccessful_at).add(positions)

    saved = defaultdict(list)
    for span in database.all("spans", step=step.id, start=0, stop=step.total):
        saved[status_from(span)].append(range(span["start"], span["stop"]))
        note(JobState(span["state"]), range(span["start"], span["stop"]))
    step.spans.update({status: SavedIntervals(spans) for status, spans in saved.items()})
    for state in (each for each in UNSUCCESSFUL if counts[each]):
        for run in runs_of(
            row[0] for row in database.rows("positions_in_state", step=step.id, state=state)
        ):
            note(state, run)
    for job_row in _job_rows(database, step, range(step.total), UNFINISHED):
        step.jobs[job_row["position"]] = job = _job_from(step, job_row)
        note(job.status.state, range(job.position, job.position + 1))
        if current := job_row["current_attempt"]:
            attempt = database.one("attempt", step=step.id, position=job.position, id=current)
            job.attempt = _attempt_from(job, attempt, nodes[attempt["node"]])
    if row["publishing"]:
        for (position,) in database.all("unpublished", step=step.id):
            step.unpublished_at.add(range(position, position + 1))
    batch.add(step)
    return step


def load_lost_attempts(database: Database, state: State, node: Node) -> list[Attempt]:
    """Return the attempts that were lost with a node, if their jobs still wait to run again."""
    found = []
    steps = (step for batch in state.batches.values() for step in batch.steps)
    for job in (
        job for step in steps for job in step.jobs.values() if job.losses and job.is_queued
    ):
        bounds = {"step": job.step.id, "start": job.position, "stop": job.position + 1}
        last = database.all("attempts", **bounds)[-1]
        if (last["node"], last["reason"], last["stop_state"]) == (node.id, Reason.NODE_LOST, None):
            found.append(_attempt_from(job, last, node))
    return found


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
            query = "succeeded_jobs" if state is JobState.SUCCEEDED else "jobs_in_state"
            yield from database.rows(query, step=step.id, state=state, **bounds)


def status_from(row: Row) -> JobStatus:
    return JobStatus(JobState(row["state"]), reason_from(row["reason"]))


def reason_from(value: str | None) -> Reason | None:
    return Reason(value) if value else None


def _job_from(step: Step, row: Row) -> Job:
    return Job(
        step,
        row["position"],
        status_from(row),
        attempts_made=row["attempts"],
        failures=row["failures"],
        losses=row["losses"],
        is_moved=bool(row["moved"]),
        memory_bytes=row["memory_bytes"],
    )


def _attempt_from(job: Job, row: Row, node: Node) -> Attempt:
    attempt = Attempt(row["id"], job, node, row["number"], _resources_from(row))
    attempt.started_at, attempt.started_sequence = row["started_at"], row["started_sequence"]
    attempt.ended_at, attempt.cost = row["ended_at"], row["cost_millionths"]
    if row["stop_state"]:
        attempt.stop = JobStatus(JobState(row["stop_state"]), reason_from(row["stop_reason"]))
    return attempt


def node_from(row: Row) -> Node:
    node = Node(row["id"], row["name"], row["pool"], _resources_from(row), row["started_at"])
    node.spool_offset, node.work_directory = row["position"], from_bytes(row["work_directory"])
    node.traits, node.draining = codec.decode(row["traits"], Traits), bool(row["draining"])
    node.billed_since, node.has_joined = row["held_since"], bool(row["joined"])
    if row["reason"]:
        node.reason, node.evidence = Reason(row["reason"]), from_bytes(row["evidence"] or b"")
    if row["ended_at"] is not None:
        node.state, node.ended_at = NodeState(row["state"]), row["ended_at"]
    return node


def _resources_from(row: Row) -> Resources:
    return Resources(row["millicpus"], row["memory_bytes"], row["gpus"], row["disk_bytes"])
