"""Keep track of temporary outputs: record them, release them, and have them made again.

`core/files/temporary.py` makes the decisions. `server/maintenance/temporary_sweep.py` deletes the
objects that are released here.
"""

from collections import defaultdict
from functools import partial

from surefoot.core.files import temporary
from surefoot.core.model.entities import Attempt, Step
from surefoot.core.model.intervals import Intervals
from surefoot.ledger.load_state import load_ended_jobs
from surefoot.ledger.reader import LedgerReader
from surefoot.ledger.writer import LedgerWriter
from surefoot.protocol.states import Miss
from surefoot.server.files.input_resolver import InputResolver
from surefoot.server.files.resolved_job import ResolvedJob
from surefoot.server.transaction import Transaction
from surefoot.spec.files import File
from surefoot.spec.output_fates import Fate
from surefoot.spec.provenance import as_recorded, is_stand_in
from surefoot.spec.text import quoted


def record(ledger: LedgerWriter, step: Step, position: int, result: int) -> None:
    """Record which objects of a result are only temporary for this job."""
    fates, files = (
        ledger.specs.step(step.id).jobs.fates(position),
        ledger.specs.result(result).files,
    )
    kept = {file.digest for file in fates.files(files, Fate.PUBLISHED, Fate.STORED)}
    # Dropping an empty file would free nothing, and could cost a rerun.
    digests = {file.digest for file in files if file.digest and file.size} - kept
    ledger.temporary_files.add(step.id, position, result, sorted(digests))


def release(tx: Transaction) -> None:
    """Mark the temporary outputs that this round has made unnecessary.

    This cannot wait for a later round, because a batch is unloaded when its last job ends.
    """
    ended, ledger = tx.state.pending.ended_near_temporary_files, tx.ledger
    to_review: defaultdict[Step, Intervals] = defaultdict(Intervals)
    while ended:
        step, intervals = ended.popitem()
        if step.defined.has_temporary_outputs:
            for positions in intervals:
                for cached in ledger.temporary_files.unrecorded_results(step.id, positions):
                    record(ledger, step, cached.position, cached.result)
        for producer, positions in temporary.producers_to_review(step, intervals):
            to_review[producer].add(positions)
    for step, intervals in to_review.items():
        for free in (run for each in intervals for run in temporary.unneeded(step, each)):
            if ledger.temporary_files.mark_due(step.id, free):
                tx.state.effects.has_released_files = True


def dropped_inputs(ledger: LedgerReader, job: ResolvedJob) -> list[File]:
    files = job.inputs.every_file()
    dropped = {row.digest for row in ledger.objects.tombstones(file.digest for file in files)}
    return [file for file in files if file.digest in dropped]


def makers_of(
    resolver: InputResolver, ledger: LedgerReader, step: Step, position: int, files: list[File]
) -> dict[tuple[Step, int], File]:
    """Find the jobs of the same batch that made any of `files`, and can make them again.

    Those are the jobs with temporary outputs, or with a result from a provenance record.
    """
    producers = {each.producer.id: each.producer for each in step.needs}
    makers = resolver.makers(ledger.specs.step(step.id), position, files) if files else {}
    return {
        (producers[maker], at): file
        for (maker, at), file in makers.items()
        if maker in producers
        and (producers[maker].defined.has_temporary_outputs or is_stand_in(file.digest))
    }


def why_needed(file: File, reader: str) -> str:
    if is_stand_in(file.digest):
        return f"{quoted(file.path)} has only a provenance record, and {reader} needs the file"
    return f"{quoted(file.path)} was dropped from the store, and {reader} needs it"


def ask_for_inputs(
    tx: Transaction, resolver: InputResolver, step: Step, position: int, job: ResolvedJob
) -> None:
    """Note the jobs that must run again before this job, which is not cached, can run."""
    wanted = tx.state.pending.to_make_again
    files = dropped_inputs(tx.ledger, job)
    for maker, file in makers_of(resolver, tx.ledger, step, position, files).items():
        wanted.setdefault(maker, why_needed(file, job.stored.address(position)))


def make_again(tx: Transaction) -> None:
    """Reopen the jobs whose dropped outputs are needed. Call this before jobs are placed."""
    wanted, ledger = tx.state.pending.to_make_again, tx.ledger
    if wanted:
        tx.save()  # Reopening a job reads its row.
    while wanted:
        (step, position), evidence = wanted.popitem()
        if temporary.make_again(
            tx.state, step, position, evidence, partial(load_ended_jobs, ledger)
        ):
            job = [(step.id, range(position, position + 1))]
            ledger.results.withdraw(job)
            ledger.results.force(job, Miss.TEMPORARY, evidence)


def earlier_result(ledger: LedgerReader, attempt: Attempt) -> int | None:
    """If an attempt is making dropped outputs again, return the result that they were part of."""
    step, position = attempt.job.step, attempt.job.position
    if position not in step.derived.made_again_at:
        return None
    row = ledger.results.of_job(step.id, position)
    return row.result if row else None


def compare_with_earlier(tx: Transaction, attempt: Attempt, earlier: int) -> None:
    """Reopen the jobs that read an earlier result, if the attempt has not reproduced it."""
    ledger, step, position = tx.ledger, attempt.job.step, attempt.job.position
    if _contents(ledger, earlier) == _contents(ledger, attempt.id):
        return
    tx.save()
    ended_jobs = partial(load_ended_jobs, ledger)
    if reopened := temporary.on_made_differently(
        tx.state, step, position, attempt.stop, ended_jobs
    ):
        jobs = [(each.id, positions) for each, positions in reopened]
        ledger.results.withdraw(jobs)
        ledger.notes.delete_about_results(jobs)
        # Two such jobs could otherwise keep reopening each other's readers for ever.
        ledger.temporary_files.pin(step.id, position)
        message = "its outputs differ from the dropped ones, so the jobs that read those run again"
        tx.state.record(step.batch, Miss.TEMPORARY, message, step, position)


def _contents(ledger: LedgerReader, result: int) -> object:
    made = map(as_recorded, ledger.specs.result(result).files)
    files = {file.path: (file.digest, file.mode) for file in made}
    return files, ledger.temporary_files.returns_of(result)
