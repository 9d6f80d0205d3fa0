"""Answer questions about batches, jobs and attempts from committed rows."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from functools import lru_cache
from heapq import merge
from itertools import groupby, islice
from typing import NamedTuple

from surefoot.core.explain.ended import attempt_in_words
from surefoot.core.jobs.intervals import Intervals
from surefoot.core.model.jobs import CACHED, JobStatus, batch_state
from surefoot.ledger.addresses import JobRange, Scope, job_address, resolve
from surefoot.ledger.drivers.base import Database, Row
from surefoot.ledger.load_state import reason_from, status_from
from surefoot.ledger.spec_cache import Specs
from surefoot.protocol import codec
from surefoot.protocol.states import UNSUCCESSFUL, JobState, Miss, NoteKind, Reason
from surefoot.protocol.views import (
    AttemptView,
    Counts,
    HistoryEntry,
    JobView,
    Notes,
    Status,
    StepStatus,
)
from surefoot.spec.text import from_bytes

_STATES = [state.value for state in JobState]
_NOTES_SHOWN = 10


class JobRecord(NamedTuple):
    """A job's position and status, as read from the ledger."""

    position: int
    status: JobStatus
    row: Row = None
    """The job's row, or None if the job was never assigned to a node."""


class CauseKey(NamedTuple):
    """The fields by which unsuccessful jobs are grouped into causes."""

    state: JobState
    reason: Reason
    exit_code: int | None = None
    signal: int | None = None


Causes = dict[CauseKey, tuple[int, JobRange]]
"""For each cause, the number of unsuccessful jobs and the first of them, as an example."""


def _covered(scope: Scope) -> dict[int, Intervals]:
    covered: defaultdict[int, Intervals] = defaultdict(Intervals)
    for part in scope.parts:
        covered[part.step["id"]].add(part.positions)
    return covered


class Reader:
    """Builds the API's views of batches, jobs and attempts from one database connection."""

    def __init__(self, database: Database) -> None:
        self.database = database
        self.specs = Specs(database)
        self._work_directory = lru_cache(1024)(self._read_work_directory)

    def resolve(self, address: str, where: Sequence[str] = ()) -> Scope:
        return resolve(self.database, self.specs, address, where)

    def address(self, step: int, position: int) -> str:
        return job_address(self.specs, self.database.one("step", step=step), position)

    def status(self, scope: Scope, now: float) -> Status:
        by_step = [list(parts) for _, parts in groupby(scope.parts, lambda part: part.step["id"])]
        steps = [self._step_status(parts) for parts in by_step]
        counts = Counts(*(sum(getattr(s.counts, state) for s in steps) for state in JobState))
        rows = [parts[0].step for parts in by_step]
        publishing = sum(
            self._publishing(parts) for parts in by_step if parts[0].step["publishing"]
        )
        deciding = [row for row, s in zip(rows, steps, strict=True) if s.counts.unfinished]
        cancelled = (
            all(row["stopped"] for row in deciding)
            if deciding
            else any(row["stopped"] for row in rows)
        )
        state: str = batch_state(counts, publishing, cancelled, all(r["paused"] for r in deciding))
        if scope.is_job:
            state = next(state for state in JobState if getattr(counts, state))
        batch = scope.batch
        return Status(
            id=batch["id"],
            address=scope.address,
            name=batch["name"],
            project=batch["project"],
            owner=batch["owner"],
            state=state,
            total=sum(step.total for step in steps),
            cached=sum(step.cached for step in steps),
            publishing=publishing,
            counts=counts,
            submitted_at=batch["submitted_at"],
            ended_at=batch["ended_at"],
            seconds=max(0.0, (batch["ended_at"] or now) - batch["submitted_at"]),
            steps=steps,
        )

    def _step_status(self, parts: list[JobRange]) -> StepStatus:
        step, total = parts[0].step, sum(len(part.positions) for part in parts)
        found = step if total == step["total"] else self._recount(parts)
        return StepStatus(
            name=step["name"],
            command=step["command"],
            total=total,
            cached=found["cached"],
            counts=Counts(*[found[state] for state in _STATES]),
        )

    def _recount(self, parts: list[JobRange]) -> Counter[str]:
        found: Counter[str] = Counter()
        for part in parts:
            rows = self.database.all("count_jobs", **part.bounds())
            with_rows = ((status_from(row), row["count"]) for row in rows)
            for status, count in (*with_rows, *((s, len(run)) for s, run in self.spans(part))):
                found[status.state] += count
                found["cached"] += count * (status == CACHED)
        return found

    def _publishing(self, parts: list[JobRange]) -> int:
        step = parts[0].step
        if len(parts[0].positions) == step["total"]:
            return int(step["publishing"])
        return sum(
            self.database.one("count_unpublished", **part.bounds())["count"] for part in parts
        )

    def notes(self, scope: Scope) -> list[Notes]:
        covered = _covered(scope)
        found: dict[str, Notes] = {}
        for step, kind in self.database.all("kinds_of_notes", batch=scope.batch["id"]):
            for run in covered.get(step, ()):
                which = {"step": step, "kind": kind, "start": run.start, "stop": run.stop}
                for row in self.database.all("notes", **which, limit=_NOTES_SHOWN):
                    notes = found.setdefault(kind, Notes(NoteKind(kind), 0, []))
                    if len(notes.examples) < _NOTES_SHOWN:
                        notes.examples.append(
                            f"{self.address(step, row['position'])}: {row['text']}"
                        )
                if kind in found:
                    found[kind].count += self.database.one("count_notes", **which)[0]
        return list(found.values())

    def jobs(self, part: JobRange, limit: int, state: JobState | None = None) -> list[JobRecord]:
        """List the first `limit` jobs by position, including jobs that have no row."""
        query = {None: "jobs", JobState.SUCCEEDED: "succeeded_jobs"}.get(state, "jobs_in_state")
        rows = self.database.all(query, state=state, limit=limit, **part.bounds())
        with_rows = (JobRecord(row["position"], status_from(row), row) for row in rows)
        without = (
            JobRecord(position, status)
            for status, positions in self.spans(part)
            if state in (None, status.state)
            for position in positions
        )
        return list(islice(merge(with_rows, without, key=lambda job: job.position), limit))

    def spans(self, part: JobRange) -> Iterator[tuple[JobStatus, range]]:
        wanted = part.positions
        for span in self.database.all("spans", **part.bounds()):
            start, stop = max(span["start"], wanted.start), min(span["stop"], wanted.stop)
            yield status_from(span), range(start, stop)

    def job_view(self, part: JobRange, job: JobRecord) -> JobView:
        step = part.step
        attempts = self.attempts(part.only(job.position)) if job.row else []
        accepted = job.row and job.row["accepted_attempt"]
        stored = self.specs.step(step["id"])
        view = JobView(
            id=job_address(self.specs, step, job.position),
            state=job.status.state,
            reason=job.status.reason,
            values=stored.jobs.values(job.position),
            result=next((attempt for attempt in attempts if attempt.id == accepted), None),
            attempts=attempts,
            cached=job.status == CACHED,
        )
        if stored.spec.outputs and (files := self.job_files(part.only(job.position))):
            view.cache_miss = files["miss"] and Miss(files["miss"])
            view.cached_from = files["made_by"] if view.cached else None
            if files["cids"] and view.state is JobState.SUCCEEDED and not files["owed"]:
                view.cids = codec.decode(files["cids"], dict[str, str])
        return view

    def job_files(self, part: JobRange) -> Row:
        return self.database.one("job_files", step=part.step["id"], position=part.positions.start)

    def the_job_view(self, part: JobRange) -> JobView:
        return self.job_view(part, self.jobs(part, 1)[0])

    def attempts(self, part: JobRange) -> list[AttemptView]:
        rows = self.database.all("attempts", **part.bounds())
        return [self._attempt_view(part, row) for row in rows]

    def _attempt_view(self, part: JobRange, row: Row) -> AttemptView:
        stored = self.specs.step(part.step["id"])
        workdir = stored.context.directory
        if stored.context.has_own_workdir(stored.spec):
            workdir = f"{self._work_directory(row['node'])}/{row['id']}"
        timed = row["started_at"] is not None and row["ended_at"] is not None
        return AttemptView(
            id=row["id"],
            number=row["number"],
            node=row["node"],
            reason=reason_from(row["reason"]),
            exit_code=row["exit_code"],
            signal=row["signal"],
            workdir=workdir,
            started_at=row["started_at"],
            ended_at=row["ended_at"],
            seconds=round(row["ended_at"] - row["started_at"], 6) if timed else None,
            cpu_seconds=row["cpu_seconds"],
            peak_memory_bytes=row["peak_memory_bytes"],
            peak_memory_is_bound=bool(row["peak_memory_is_bound"]),
            memory_bytes=row["memory_bytes"] or None,
            dropped_log_bytes=row["dropped_log_bytes"] or 0,
            evidence=from_bytes(row["evidence"]).split("\n") if row["evidence"] else [],
        )

    def _read_work_directory(self, node: str) -> str:
        return from_bytes(self.database.one("node", id=node)["work_directory"])

    def causes(self, scope: Scope) -> Causes:
        found: Causes = {}

        def add(key: CauseKey, count: int, example: JobRange) -> None:
            before, first = found.get(key, (0, example))
            found[key] = before + count, first

        for part in scope.parts:
            for state in UNSUCCESSFUL:
                if part.step[state]:
                    for row in self.database.all("causes", state=state, **part.bounds()):
                        code = {row["reason"]: row["code"]}.get
                        key = CauseKey(
                            state, Reason(row["reason"]), code("exit_code"), code("signal")
                        )
                        add(key, row["count"], part.only(row["example"]))
            for (state, reason), positions in self.spans(part):
                if state in UNSUCCESSFUL and reason:
                    add(CauseKey(state, reason), len(positions), part.only(positions.start))
        return found

    def history(self, scope: Scope) -> Iterator[HistoryEntry]:
        streams = [self.history_events(scope), *map(self._attempt_history, scope.parts)]
        return (entry for _, entry in merge(*streams, key=lambda pair: pair[0]))

    def history_events(self, scope: Scope) -> Iterator[tuple[int, HistoryEntry]]:
        parts, covered = {part.step["id"]: part for part in scope.parts}, _covered(scope)
        for row in self.database.all("history", batch=scope.batch["id"]):
            address, position = str(row["batch"]), row["position"]
            if row["step"] is not None:
                part = parts.get(row["step"])
                if part is None or (position is not None and position not in covered[row["step"]]):
                    continue
                address += f"/{part.step['name']}"
                if position is not None:
                    address = job_address(self.specs, part.step, position)
            elif row["event"] == "ended" and scope.address != address:
                continue
            event, message = row["event"], row["message"]
            entry = HistoryEntry(at=row["at"], address=address, event=event, message=message)
            yield row["sequence"], entry

    def _attempt_history(self, part: JobRange) -> Iterator[tuple[int, HistoryEntry]]:
        for row in self.database.rows("attempts_in_order", **part.bounds()):
            address = job_address(self.specs, part.step, row["position"])
            if row["sequence"] == row["started_sequence"]:
                at, event, reason = row["started_at"], "started", None
                message = f"attempt {row['number']} on {row['node']}"
            else:
                attempt = self._attempt_view(part, row)
                at, event, reason = row["ended_at"], "finished", attempt.reason
                message = "; ".join((attempt_in_words(attempt), *attempt.evidence))
            entry = HistoryEntry(
                at=at, address=address, event=event, reason=reason, message=message
            )
            yield row["sequence"], entry
