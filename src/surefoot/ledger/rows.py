"""The rows that are written for every job. They are structs, which cost far less than dicts."""

import msgspec

from surefoot.core.model.jobs import Attempt, Job
from surefoot.protocol.states import JobState, Reason
from surefoot.spec.text import to_bytes


class JobRow(msgspec.Struct, gc=False):
    """The parameters of the statements that save a job."""

    step: int
    position: int
    state: JobState
    reason: Reason | None
    attempt: int | None
    attempts: int
    failures: int
    losses: int
    moved: bool
    memory_bytes: int | None
    code: int | None
    output_sequence: int | None


def job_row(job: Job) -> JobRow:
    state, reason = job.status
    return JobRow(
        job.step.id,
        job.position,
        state,
        reason,
        job.attempt.id if job.attempt else job.result,
        job.attempts_made,
        job.failures,
        job.losses,
        job.is_moved,
        job.memory_bytes,
        job.code,
        job.output_sequence,
    )


class AttemptRow(msgspec.Struct, gc=False):
    """The key of an attempt, shared by all the statements that write attempts."""

    step: int
    position: int
    id: int


class NewAttemptRow(AttemptRow):
    """The values saved when an attempt is assigned to a node."""

    number: int
    node: str
    millicpus: int
    memory_bytes: int
    gpus: int
    disk_bytes: int


def new_attempt_row(attempt: Attempt) -> NewAttemptRow:
    job, demand = attempt.job, attempt.demand.amounts()
    return NewAttemptRow(
        job.step.id, job.position, attempt.id, attempt.number, attempt.node.id, *demand
    )


class LiveAttemptRow(AttemptRow):
    """The values that can change before an attempt ends."""

    started_at: float | None
    started_sequence: int | None
    stop_state: JobState | None
    stop_reason: Reason | None


def live_attempt_row(attempt: Attempt) -> LiveAttemptRow:
    job, stop = attempt.job, attempt.stop or (None, None)
    return LiveAttemptRow(
        job.step.id, job.position, attempt.id, attempt.started_at, attempt.started_sequence, *stop
    )


class EndedAttemptRow(AttemptRow):
    """The values saved when an attempt ends."""

    started_at: float | None
    started_sequence: int | None
    ended_at: float | None
    ended_sequence: int | None
    reason: Reason
    exit_code: int | None
    signal: int | None
    cpu_seconds: float | None
    peak_memory_bytes: int | None
    peak_memory_is_bound: bool
    cost_millionths: int
    dropped_log_bytes: int
    superseded: bool
    evidence: bytes | None


def ended_attempt_row(attempt: Attempt) -> EndedAttemptRow:
    job, ending = attempt.job, attempt.ending
    assert ending
    return EndedAttemptRow(
        job.step.id,
        job.position,
        attempt.id,
        attempt.started_at,
        attempt.started_sequence,
        attempt.ended_at,
        attempt.ended_sequence,
        ending.reason,
        ending.exit_code,
        ending.signal,
        ending.cpu_seconds,
        ending.peak_memory_bytes,
        ending.peak_memory_is_bound,
        attempt.cost,
        ending.dropped_bytes,
        job.result != attempt.id and ending.reason is Reason.SUCCEEDED,
        to_bytes(ending.evidence) if ending.evidence else None,
    )
