"""Answer questions about batches, jobs and attempts from committed rows."""

from collections import Counter
from collections.abc import Iterator
from heapq import merge
from itertools import islice
from typing import NamedTuple

from surefoot.core.model import Standing, batch_state
from surefoot.core.why_ended import attempt_in_words
from surefoot.ledger.database import Database, Row
from surefoot.ledger.loading import reason_from, standing_from
from surefoot.ledger.scopes import Part, Scope, job_address, resolve
from surefoot.ledger.specs import Specs
from surefoot.spec.commands import describe
from surefoot.spec.text import from_bytes
from surefoot.wire.states import UNSUCCESSFUL, JobState, Reason
from surefoot.wire.views import AttemptView, Counts, HistoryEntry, JobView, Status, StepStatus


class JobRecord(NamedTuple):
    position: int
    standing: Standing
    row: Row = None
    """None for a job that was never handed out."""


class CauseKey(NamedTuple):
    state: JobState
    reason: Reason
    exit_code: int | None = None
    signal: int | None = None


class Reader:
    def __init__(self, database: Database) -> None:
        self.database = database
        self.specs = Specs(database)

    def resolve(self, address: str) -> Scope:
        return resolve(self.database, self.specs, address)

    def status(self, scope: Scope, now: float) -> Status:
        steps = [self._step_status(part) for part in scope.parts]
        counts = Counts(*(sum(getattr(s.counts, state) for s in steps) for state in JobState))
        rows = [part.step for part in scope.parts]
        deciding = [row for row, s in zip(rows, steps, strict=True) if s.counts.unfinished]
        cancelled = (
            all(row["stopped"] for row in deciding)
            if deciding
            else any(row["stopped"] for row in rows)
        )
        state: str = batch_state(counts, cancelled, all(row["paused"] for row in deciding))
        if scope.is_job:
            state = next(state for state in JobState if getattr(counts, state))
        batch = scope.batch
        return Status(
            id=batch["id"],
            address=scope.address,
            name=batch["name"],
            project=batch["project"],
            state=state,
            total=sum(step.total for step in steps),
            counts=counts,
            submitted_at=batch["submitted_at"],
            ended_at=batch["ended_at"],
            seconds=max(0.0, (batch["ended_at"] or now) - batch["submitted_at"]),
            steps=steps,
        )

    def _step_status(self, part: Part) -> StepStatus:
        step = part.step
        if len(part.positions) == step["total"]:
            counts = Counts(*(step[state] for state in JobState))
        else:
            found = Counter(job.standing.state for job in self.jobs(part, len(part.positions)))
            counts = Counts(*(found[state] for state in JobState))
        command = describe(self.specs.step(step["id"]).run)
        total = len(part.positions)
        return StepStatus(name=step["name"], command=command, total=total, counts=counts)

    def jobs(self, part: Part, limit: int, state: JobState | None = None) -> list[JobRecord]:
        """List the first `limit` jobs by position, with or without rows."""
        query = {None: "jobs", JobState.SUCCEEDED: "succeeded_jobs"}.get(state, "jobs_in_state")
        rows = self.database.all(query, state=state, limit=limit, **part.bounds())
        with_rows = (JobRecord(row["position"], standing_from(row), row) for row in rows)
        without = (
            JobRecord(position, standing)
            for standing, positions in self._spans(part)
            if state in (None, standing.state)
            for position in positions
        )
        return list(islice(merge(with_rows, without, key=lambda job: job.position), limit))

    def _spans(self, part: Part) -> Iterator[tuple[Standing, range]]:
        wanted = part.positions
        for span in self.database.all("spans", **part.bounds()):
            start, stop = max(span["start"], wanted.start), min(span["stop"], wanted.stop)
            yield standing_from(span), range(start, stop)

    def job_view(self, part: Part, job: JobRecord) -> JobView:
        step = part.step
        attempts = self.attempts(part.only(job.position)) if job.row else []
        accepted = job.row and job.row["accepted_attempt"]
        names = self.specs.items(step["id"]).names
        return JobView(
            id=job_address(self.specs, step, job.position),
            state=job.standing.state,
            reason=job.standing.reason,
            values=dict(zip(names, self.specs.values(step["id"], job.position), strict=True)),
            result=next((attempt for attempt in attempts if attempt.id == accepted), None),
            attempts=attempts,
        )

    def the_job_view(self, part: Part) -> JobView:
        return self.job_view(part, self.jobs(part, 1)[0])

    def attempts(self, part: Part) -> list[AttemptView]:
        rows = self.database.all("attempts", **part.bounds())
        return [self._attempt_view(part, row) for row in rows]

    def _attempt_view(self, part: Part, row: Row) -> AttemptView:
        timed = row["started_at"] is not None and row["ended_at"] is not None
        return AttemptView(
            id=row["id"],
            number=row["number"],
            node=row["node"],
            reason=reason_from(row["reason"]),
            exit_code=row["exit_code"],
            signal=row["signal"],
            workdir=self.specs.context(part.step["batch"]).directory,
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

    def causes(self, scope: Scope) -> dict[CauseKey, tuple[int, Part]]:
        """Count the jobs that did not succeed by cause, with the first of each as an example."""
        found: dict[CauseKey, tuple[int, Part]] = {}

        def add(key: CauseKey, count: int, example: Part) -> None:
            before, first = found.get(key, (0, example))
            found[key] = before + count, first

        for part in scope.parts:
            for state in UNSUCCESSFUL:
                if part.step[state]:
                    for row in self.database.all("causes", state=state, **part.bounds()):
                        key = CauseKey(
                            state, Reason(row["reason"]), row["exit_code"], row["signal"]
                        )
                        add(key, row["count"], part.only(row["example"]))
            for (state, reason), positions in self._spans(part):
                if state in UNSUCCESSFUL and reason:
                    add(CauseKey(state, reason), len(positions), part.only(positions.start))
        return found

    def history(self, scope: Scope) -> Iterator[HistoryEntry]:
        streams = [self.happenings(scope), *map(self._attempt_history, scope.parts)]
        return (entry for _, entry in merge(*streams, key=lambda pair: pair[0]))

    def happenings(self, scope: Scope) -> Iterator[tuple[int, HistoryEntry]]:
        parts = {part.step["id"]: part for part in scope.parts}
        for row in self.database.all("history", batch=scope.batch["id"]):
            address, position = str(row["batch"]), row["position"]
            if row["step"] is not None:
                part = parts.get(row["step"])
                if part is None or (position is not None and position not in part.positions):
                    continue
                address += f"/{part.step['name']}"
                if position is not None:
                    address = job_address(self.specs, part.step, position)
            elif row["event"] == "ended" and scope.address != address:
                continue
            event, message = row["event"], row["message"]
            entry = HistoryEntry(at=row["at"], address=address, event=event, message=message)
            yield row["sequence"], entry

    def _attempt_history(self, part: Part) -> Iterator[tuple[int, HistoryEntry]]:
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
