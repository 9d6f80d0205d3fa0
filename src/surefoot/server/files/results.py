"""Record the outputs of an attempt, and withdraw results that are no longer valid.

The result, its cache entry and the need to publish it are written in the same commit as the end of
the attempt.
"""

from functools import partial

from msgspec.structs import replace

from surefoot.core.files import lost_results
from surefoot.core.jobs import attempts, rerun
from surefoot.core.model.jobs import Attempt, Step
from surefoot.core.model.nodes import Node
from surefoot.core.model.state import State
from surefoot.core.nodes import refunds
from surefoot.ledger import references
from surefoot.ledger.drivers.base import Database
from surefoot.ledger.job_queries import Reader
from surefoot.ledger.load_state import load_ended_jobs
from surefoot.ledger.references import Holder
from surefoot.ledger.save_state import save
from surefoot.protocol import codec, link
from surefoot.protocol.states import Miss, NoteKind, Reason
from surefoot.server.files import checkpoints
from surefoot.server.files.input_resolver import InputResolver
from surefoot.spec.files import File, undeclared_among
from surefoot.spec.text import printable, quoted, to_bytes


def on_finished(reader: Reader, state: State, node: Node, finished: link.Finished) -> link.Order:
    # If the node does not hold this attempt, the report is repeated or late. Such a report must not
    # end the job or publish anything.
    if attempt := node.attempts.get(finished.ended.attempt):
        digests = (file.digest for file in (*finished.files, *finished.checkpoint))
        deleted = references.take_back(
            reader.database, digests, max(attempt.id, finished.stored_after)
        )
        if deleted is not None:
            return link.StoreAgain(attempt.id, max(deleted, state.next_id()))
        _accept(reader, state, attempt, finished)
    return link.FinishedAck(finished.ended.attempt)


def _accept(reader: Reader, state: State, attempt: Attempt, finished: link.Finished) -> None:
    ended, database = finished.ended, reader.database
    job, stored = attempt.job, reader.specs.step(attempt.job.step.id)
    has_result = ended.reason is Reason.SUCCEEDED and bool(stored.spec.outputs)
    if has_result and (
        stray := undeclared_among(finished.files, stored.jobs.outputs(job.position))
    ):
        evidence = f"its node reported {quoted(stray.path)}, which is not a declared output"
        ended, has_result = replace(ended, reason=Reason.RESULT_INVALID, evidence=evidence), False
    if finished.checkpoint:
        checkpoints.save(reader, state, attempt, finished.checkpoint)
    elif ended.reason is Reason.SUCCEEDED and stored.spec.checkpoint:
        checkpoints.forget(reader, attempt)
    attempts.on_ended(state, attempt, ended)
    add_notes(database, job.step, job.position, NoteKind.LEFT_BEHIND, finished.left_behind)
    if not has_result:
        return
    row = {"id": attempt.id, "step": stored.id, "position": job.position}
    stands = job.result == attempt.id
    address = f"{job.step.address}/{stored.items.number(job.position)}"
    whose = {"project": stored.project, "batch": stored.batch, "job": address}
    database.all("insert_result", **row, **whose, files=codec.encode(finished.files))
    database.all("save_job_result", **row, stands=stands, owed=state.next_id() if stands else None)
    holder = Holder("result", attempt.id, stored.project)
    references.hold(database, holder, (file.digest for file in finished.files))
    if stored.spec.cache:
        database.all("save_cache_entry", id=attempt.id, project=stored.project)
    if stands:
        state.mark_unpublished(job.step, job.position)


def on_unstaged(reader: Reader, state: State, node: Node, unstaged: link.StagingAborted) -> None:
    attempt = node.attempts.get(unstaged.attempt)
    if attempt is None:
        return
    if attempt.stop or not unstaged.damaged:
        attempts.on_released(state, attempt)
        return
    job, file = attempt.job, unstaged.damaged[0]
    if checkpoints.is_among(reader, attempt, file):
        checkpoints.forget(reader, attempt)
        state.record(
            job.step.batch,
            Miss.DAMAGED,
            "its checkpoint was damaged, so it starts afresh",
            job.step,
            job.position,
        )
        attempts.on_released(state, attempt)
        return
    makers = InputResolver(reader).makers(
        reader.specs.step(job.step.id), job.position, unstaged.damaged
    )
    steps = {step.id: step for step in job.step.batch.steps}
    if own := [(steps[step], at, each) for (step, at), each in makers.items() if step in steps]:
        attempts.on_released(state, attempt)
        for step, at, each in own:
            # Recomputing another of these producers may already have reopened this job.
            if at not in step.unfinished_at:
                recompute(reader, state, step, at, each)
        return
    evidence = f"the store's copy of the input {quoted(file.path)} {_fate(reader, file)}"
    attempts.on_ended(
        state, attempt, link.Ended(attempt.id, Reason.INPUT_CHANGED, evidence=evidence)
    )


def recompute(reader: Reader, state: State, step: Step, position: int, damaged: File) -> None:
    """Run a job again, because one of its outputs is missing from the store or damaged."""
    database, job_at = reader.database, range(position, position + 1)
    result = database.one("job_files", step=step.id, position=position)["result"]
    database.all("delete_cache_entry", project=reader.specs.step(step.id).project, id=result)
    evidence = f"the store's copy of {quoted(damaged.path)} {_fate(reader, damaged)}"
    ended_jobs = partial(load_ended_jobs, database)
    withdraw(database, lost_results.run_again(state, step, position, evidence, ended_jobs))
    force(database, [(step, job_at)], Miss.DAMAGED, evidence)
    add_notes(database, step, position, NoteKind.RECOMPUTED, [damaged.path])


def _fate(reader: Reader, file: File) -> str:
    is_dropped = references.tombstones(reader.database, [file.digest])
    return "had been dropped by gc" if is_dropped else "was missing or damaged"


def refund(reader: Reader, state: State) -> None:
    if state.quarantined:
        database = reader.database
        # Save first, because `refunds.settle` reads the rows of the failed jobs.
        save(database, state.take_changes(), state.last_id)
        withdraw(database, refunds.settle(state, partial(load_ended_jobs, database)))


def withdraw(database: Database, reopened: rerun.Reopened) -> None:
    rows = _bounds(reopened)
    database.write("withdraw_results", rows)
    database.write("delete_notes_of_results", rows)


def force(database: Database, jobs: rerun.Reopened, miss: Miss, evidence: str) -> None:
    why = {"miss": miss, "evidence": to_bytes(evidence)}
    database.write("force_jobs", [row | why for row in _bounds(jobs)])


def add_notes(
    database: Database, step: Step, position: int, kind: NoteKind, texts: list[str]
) -> None:
    row = {"step": step.id, "position": position, "kind": kind}
    database.write("insert_note", [row | {"text": printable(text)} for text in texts])


def _bounds(jobs: rerun.Reopened) -> list[dict[str, object]]:
    return [
        {"step": s.id, "start": run.start, "stop": run.stop} for s, run in jobs if s.has_file_checks
    ]
