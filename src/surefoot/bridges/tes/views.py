"""Describe a job as a TES task."""

from contextlib import suppress
from typing import Any, Literal

import msgspec

from surefoot.protocol import codec
from surefoot.protocol.documents import Documented
from surefoot.protocol.states import JobState, Reason
from surefoot.protocol.tes import (
    SYSTEM_ERROR,
    Contents,
    RunnerEvent,
    StoredTask,
    TesState,
    rfc_3339,
)
from surefoot.protocol.views import AttemptView, LogPiece, Why
from surefoot.server.http.internal_client import InternalClient
from surefoot.spec import tes_paths

View = Literal["MINIMAL", "BASIC", "FULL"]
_OF_EXECUTORS = (Reason.TIMEOUT, Reason.IDLE_TIMEOUT, Reason.OUT_OF_MEMORY)
_OLDER: dict[TesState, TesState] = {
    "PREEMPTED": "SYSTEM_ERROR",
    "CANCELING": "RUNNING",
    "PAUSED": "RUNNING",
}


async def state_of(api: InternalClient, found: Documented, is_older: bool) -> TesState:
    state = _state(found)
    if state == "RUNNING":  # The runner writes its first line after staging the inputs.
        piece = await api.get(f"logs/{found.job.id}", LogPiece, size=1)
        state = state if piece.log.size else "INITIALIZING"
    return _OLDER.get(state, state) if is_older else state


def _state(found: Documented) -> TesState:
    job = found.job
    if job.state is JobState.SUCCEEDED:
        return "COMPLETE"
    if job.state is JobState.FAILED:
        code = job.result and job.reason is Reason.EXIT_CODE and job.result.exit_code
        is_its_own = job.reason in _OF_EXECUTORS or (code and code != SYSTEM_ERROR)
        return "EXECUTOR_ERROR" if is_its_own else "SYSTEM_ERROR"
    if job.state in (JobState.CANCELLED, JobState.SKIPPED, JobState.OMITTED):
        return "CANCELED"
    if found.status.state == "cancelling":
        return "CANCELING"
    if job.state is JobState.RUNNING:
        return "RUNNING"
    if found.status.state == "paused":
        return "PAUSED"
    return "INITIALIZING" if job.reason is Reason.STARTING else "QUEUED"


async def _lines(api: InternalClient, job: str, attempt: AttemptView) -> list[RunnerEvent]:
    data, offset, size, lines = b"", 0, 1, []
    while offset < size:
        log = (await api.get(f"logs/{job}", LogPiece, attempt=attempt.number, offset=offset)).log
        data, offset, size = data + log.data, log.stop, log.size
    for line in data.splitlines():
        # The line may be truncated, or part of the log may have been dropped.
        with suppress(msgspec.DecodeError):
            lines.append(codec.decode(line, RunnerEvent))
    return lines


def _task_log(
    job: str, attempt: AttemptView, lines: list[RunnerEvent], is_full: bool
) -> dict[str, Any]:
    ran = [line.ran for line in lines if line.ran]
    if not is_full:
        for each in ran:
            each.stdout = each.stderr = None
    times = {"start_time": attempt.started_at, "end_time": attempt.ended_at}
    metadata = {"job": job, "attempt": str(attempt.number), "node": attempt.node}
    log = {
        "logs": ran,
        "outputs": [line.uploaded for line in lines if line.uploaded],
        "metadata": metadata | ({"reason": attempt.reason.value} if attempt.reason else {}),
        **{name: rfc_3339(at) for name, at in times.items() if at},
    }
    said = [*(line.said for line in lines if line.said), *attempt.evidence]
    return log | ({"system_logs": said} if is_full else {})


async def describe(
    api: InternalClient, found: Documented, view: View, is_older: bool
) -> dict[str, Any]:
    job, state = found.job, await state_of(api, found, is_older)
    known = {"id": str(found.status.id), "state": state}
    if view == "MINIMAL":
        return known
    stored = codec.decode(found.document.encode(), StoredTask)
    task, is_full, logs = stored.task, view == "FULL" and found.private is not None, []
    if is_full and found.private and task.inputs:
        for at, content in codec.decode(found.private.encode(), Contents).items():
            task.inputs[at].content = content
    for attempt in job.attempts:
        lines = await _lines(api, job.id, attempt)
        logs.append(_task_log(job.id, attempt, lines, is_full))
        directories = {line.directory for line in lines}
        for each in (*(task.inputs or ()), *(task.outputs or ())):
            each.type = "DIRECTORY" if tes_paths.normalize(each.path) in directories else each.type
    if is_full:
        said = list(stored.warnings)
        if job.state is not JobState.SUCCEEDED and (not logs or job.state is not JobState.RUNNING):
            said.append((await api.get(f"why/{job.id}", Why)).message)
        logs = logs or [{"logs": [], "outputs": [], "system_logs": []}]
        logs[-1]["system_logs"] += said
    if is_older:
        logs.reverse()  # Nextflow reads the exit code from the first log.
    created = {"creation_time": rfc_3339(found.status.submitted_at)}
    return {**known, **msgspec.to_builtins(task), **created, **({"logs": logs} if logs else {})}
