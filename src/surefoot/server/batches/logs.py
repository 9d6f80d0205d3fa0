"""Write jobs' stdout and stderr to the store, and read them back for clients."""

import logging
import os
from collections.abc import Callable, Iterator
from functools import partial
from heapq import merge
from itertools import islice
from typing import TypeVar

from starlette.requests import Request

from surefoot.core.model.nodes import Node
from surefoot.core.nodes import disk_space
from surefoot.errors import BadInput, NotFound
from surefoot.ledger.addresses import JobRange, Scope, job_address
from surefoot.ledger.drivers.base import Row
from surefoot.node.keeper.free_space import WORKING_ROOM_BYTES, free_space, lack_of_room
from surefoot.protocol import link
from surefoot.protocol.states import STDERR, STDOUT, UNFINISHED
from surefoot.protocol.views import JobOutput, JobView, Log, LogPiece
from surefoot.server.auth.permissions import scope_of
from surefoot.server.commit_loop import CommitLoop
from surefoot.server.http.endpoint import RetryLater
from surefoot.spec.text import counted, from_bytes, printable, shortened
from surefoot.storage.local.files import is_shortage

T = TypeVar("T")
Excerpt = Callable[[JobView], str]
"""A function that returns the last lines of a job's stderr."""
_log = logging.getLogger(__name__)
_PIECE_BYTES = 2 << 20
_START_BYTES = 1 << 16
_JOBS_PER_PAGE = 500
_END_BYTES, _END_LINES, _END_WIDTH = 4096, 5, 300


def save_output(commits: CommitLoop, node: Node, report: link.Report) -> bool:
    """Store the output in a node's report. Return False if the report must wait for disk space.

    After any other failure only the log is lost, because a log must not block a job's result.
    """
    if report.start != node.spool_offset:
        return True
    printed = [
        e for e in report.events if isinstance(e, link.Output) and e.attempt in node.attempts
    ]
    given_up = _logs_to_give_up(commits, node, printed) if printed else set()
    groups: dict[tuple[int, bool], list[link.Output]] = {}
    for event in printed:
        batch = node.attempts[event.attempt].job.step.batch.id
        groups.setdefault((batch, event.attempt not in given_up), []).append(event)
    chunks = []
    for (batch, is_kept), outputs in groups.items():
        segment: int | None = None
        offset = 0
        try:
            if is_kept:
                data = b"".join([output.data for output in outputs])
                segment, offset = commits.logs.append(batch, data, commits.state.next_id)
        except OSError as error:
            if is_shortage(error):
                commits.note_error(f"cannot write logs to {commits.logs.path}: {error.strerror}.")
                return False
            _log.error("output of batch %s is lost: %s", batch, error)
        for output in outputs:
            length = len(output.data)
            where = {"batch": batch, "segment": segment, "segment_offset": offset, "length": length}
            stop = output.offset + length
            chunks.append(
                {"attempt": output.attempt, "stream": output.stream, "stop": stop} | where
            )
            offset += length
    commits.database.write("insert_log_chunk", chunks)
    return True


def _logs_to_give_up(commits: CommitLoop, node: Node, printed: list[link.Output]) -> set[int]:
    """Return the ids of the attempts whose output must be dropped because the disk is full.

    Only attempts that are being stopped are chosen. The report that such an attempt has ended must
    not wait behind its output.
    """
    store = os.fsencode(os.path.dirname(commits.logs.path))
    wanted_bytes = sum(len(output.data) for output in printed) + 2 * WORKING_ROOM_BYTES
    free = free_space(store)
    if free.bytes < wanted_bytes:
        for output in printed:
            attempt, log_bytes = node.attempts[output.attempt], output.offset + len(output.data)
            disk_space.on_log_does_not_fit(commits.state, attempt, log_bytes, free.disk_bytes)
    stopped = {output.attempt for output in printed if node.attempts[output.attempt].stop}
    if not stopped or not lack_of_room(store, wanted_bytes):
        return set()
    commits.make_room()
    return stopped


async def with_logs(
    commits: CommitLoop, request: Request, scope: Scope, ask: Callable[[Scope], T]
) -> T:
    """Run `ask`, which reads logs. It may run more than once, so it must have no side effects."""
    scopes = _as_it_is_each_time(commits, request, scope)
    try:
        return await commits.logs.answer(lambda: ask(next(scopes)))
    except ConnectionError as error:
        raise RetryLater(f"{_out_of_reach(error)}.") from None


async def with_excerpts(
    commits: CommitLoop, request: Request, scope: Scope, ask: Callable[[Scope, Excerpt], T]
) -> T:
    """Run `ask`, whose answer quotes logs but is still useful without them.

    If the bucket cannot be reached, a note replaces each excerpt.
    """
    scopes = _as_it_is_each_time(commits, request, scope)
    try:
        return await commits.logs.answer(lambda: ask(next(scopes), partial(_stderr_end, commits)))
    except ConnectionError as error:
        note = f"[surefoot: {_out_of_reach(error)}]"
        return ask(next(scopes), lambda _: note)


def _as_it_is_each_time(commits: CommitLoop, request: Request, scope: Scope) -> Iterator[Scope]:
    """Yield the scope, and then a newly resolved scope for each retry.

    A scope holds ledger rows, and commits can change those rows while the bucket is being read.
    """
    yield scope
    while True:
        yield scope_of(request, commits.reader, scope.address)


def _out_of_reach(error: ConnectionError) -> str:
    bucket = "/".join(str(error.filename).split("/")[:3])
    return f"the log is in the bucket {bucket}, which cannot be reached: {error.strerror}"


def read_log(
    commits: CommitLoop, batch: int, attempt: int, stream: int, start: int, most: int
) -> Log:
    """Read about `most` bytes of a log from `start`. A negative `start` counts from the end."""
    which = {"batch": batch, "attempt": attempt, "stream": stream}
    size = commits.database.one("log_size", **which)["size"] or 0
    start = max(0, size + start) if start < 0 else start
    log, pieces = Log(stop=start, size=size), []
    if start >= size:
        return log
    for chunk in commits.database.rows("log_chunks", **which, start=start):
        skipped = max(0, log.stop - (chunk["stop"] - chunk["length"]))
        length = min(chunk["length"] - skipped, start + most - log.stop)
        offset = chunk["segment_offset"] + skipped
        data = commits.logs.read(chunk["batch"], chunk["segment"], offset, length)
        if missing := length - len(data):
            log.missing_bytes += missing
            data += f"\n[surefoot: {missing} bytes of this log are not in the store]\n".encode()
        pieces.append(data)
        log.stop = chunk["stop"] - chunk["length"] + skipped + length
        if log.stop >= start + most:
            break
    log.data = b"".join(pieces)
    return log


def _stderr_end(commits: CommitLoop, job: JobView) -> str:
    """Return the last lines of a job's stderr, made safe to print on a terminal."""
    if not job.attempts:
        return ""
    batch = int(job.id.partition("/")[0])
    data = read_log(commits, batch, job.attempts[-1].id, STDERR, -_END_BYTES, _END_BYTES).data
    lines = [line.expandtabs(4) for line in from_bytes(data).splitlines() if line.strip()]
    return "\n".join(shortened(printable(line), _END_WIDTH) for line in lines[-_END_LINES:])


def log_piece(
    commits: CommitLoop, part: JobRange, stream: int, number: int | None, offset: int, size: int
) -> LogPiece:
    job = commits.reader.the_job_view(part)
    wanted = [attempt for attempt in job.attempts if number in (None, attempt.number)]
    if number is not None and not wanted:
        had = counted(len(job.attempts), "attempt")
        raise NotFound(f"{job.id} has no attempt {number}: it has had {had}.")
    attempt, most = wanted[-1] if wanted else None, min(size or _PIECE_BYTES, _PIECE_BYTES)
    return LogPiece(
        job=job.id,
        attempt=attempt.number if attempt else None,
        log=read_log(commits, part.step["batch"], attempt.id, stream, offset, most)
        if attempt
        else Log(),
        attempt_ended=bool(attempt and attempt.reason),
        job_ended=job.state not in UNFINISHED,
        latest_attempt=job.attempts[-1].number if job.attempts else None,
    )


def outputs_as_ended(
    commits: CommitLoop, scope: Scope, cursor: str
) -> tuple[list[JobOutput], str, bool]:
    """Page through the output of ended jobs, in the order in which they ended."""
    (sequence,) = parse_cursor(cursor, 1)
    query = {"sequence": sequence, "limit": _JOBS_PER_PAGE}
    per_step = (
        [
            (part, row)
            for row in commits.database.all("jobs_with_output_since", **query, **part.bounds())
        ]
        for part in scope.parts
    )
    jobs = list(islice(merge(*per_step, key=lambda job: job[1]["output_sequence"]), _JOBS_PER_PAGE))
    outputs, taken = _outputs(commits, jobs)
    cursor = str(jobs[taken - 1][1]["output_sequence"]) if jobs else cursor
    return outputs, cursor, taken < len(jobs) or taken == _JOBS_PER_PAGE


def outputs_in_order(
    commits: CommitLoop, scope: Scope, cursor: str, wait_for_ends: bool
) -> tuple[list[JobOutput], str, bool]:
    """Page through the output of jobs in order of position.

    With `wait_for_ends`, the page stops before the first unfinished job.
    """
    index, position = parse_cursor(cursor, 2)
    if index >= len(scope.parts):
        return [], cursor, False
    part = scope.parts[index].starting_at(position)
    stop = part.positions.stop
    if wait_for_ends:
        for state in UNFINISHED:
            stop = min([stop, *(job.position for job in commits.reader.jobs(part, 1, state))])
    bounds = part.bounds() | {"stop": stop, "limit": _JOBS_PER_PAGE}
    rows = commits.database.all("jobs_that_may_have_output", **bounds)
    outputs, taken = _outputs(commits, [(part, row) for row in rows])
    if taken < len(rows) or taken == _JOBS_PER_PAGE:
        return outputs, f"{index}.{rows[taken - 1]['position'] + 1}", True
    if stop < part.positions.stop:
        return outputs, f"{index}.{stop}", False
    return outputs, f"{index + 1}.0", index + 1 < len(scope.parts)


def _outputs(commits: CommitLoop, jobs: list[tuple[JobRange, Row]]) -> tuple[list[JobOutput], int]:
    """Read the output of as many `jobs` as fit in a reply. Also return how many jobs were read."""
    outputs: list[JobOutput] = []
    size = 0
    for taken, (part, row) in enumerate(jobs):
        if size >= _PIECE_BYTES:
            return outputs, taken
        for attempt in commits.database.all("attempts", **part.only(row["position"]).bounds())[-1:]:
            output = JobOutput(
                job=job_address(commits.reader.specs, part.step, row["position"]),
                attempt=attempt["number"],
                stdout=read_log(
                    commits, part.step["batch"], attempt["id"], STDOUT, 0, _START_BYTES
                ),
                stderr=read_log(
                    commits, part.step["batch"], attempt["id"], STDERR, 0, _START_BYTES
                ),
                dropped_bytes=attempt["dropped_log_bytes"] or 0,
            )
            outputs.append(output)
            size += len(output.stdout.data) + len(output.stderr.data)
    return outputs, len(jobs)


def parse_cursor(cursor: str, length: int) -> list[int]:
    numbers = cursor.split(".") if cursor else ["0"] * length
    if len(numbers) != length or not all(n.isdecimal() and len(n) < 18 for n in numbers):
        raise BadInput("the cursor is not one that this route gave out.")
    return [int(number) for number in numbers]
