"""Describe a batch's jobs and definition for an export."""

from functools import partial

from msgspec.structs import replace

from surefoot.ledger.addresses import Scope
from surefoot.ledger.reader import LedgerReader
from surefoot.protocol import provenance
from surefoot.server.files import records
from surefoot.server.files.input_resolver import InputResolver
from surefoot.server.http.cursors import parse_cursor
from surefoot.spec import redaction, urls
from surefoot.spec.provenance import Record, as_recorded

_JOBS_PER_PAGE = 200


def page(scope: Scope, cursor: str, ledger: LedgerReader) -> provenance.RecordsPage:
    first, position = parse_cursor(cursor, 2)
    for index in range(first, len(scope.parts)):
        part = scope.parts[index].starting_at(position if index == first else 0)
        rows = ledger.results.current(part.step.id, part.positions, _JOBS_PER_PAGE)
        jobs = [records.JobResult(part.step.id, row.position, row.result) for row in rows]
        resolver = InputResolver(ledger)
        if found := [
            _recorded_job(ledger, resolver, job, record)
            for job, record in zip(jobs, records.of_jobs(ledger, jobs), strict=False)
        ]:
            return provenance.RecordsPage(found, f"{index}.{jobs[len(found) - 1].position + 1}")
    return provenance.RecordsPage([], None)


def _recorded_job(
    ledger: LedgerReader, resolver: InputResolver, job: records.JobResult, record: Record
) -> provenance.RecordedJob:
    stored, result = ledger.specs.step(job.step), ledger.results.get(job.result)
    is_kept = ledger.batches.get(result.batch)
    attempt = ledger.attempts.get(result.step, result.position, result.id) if is_kept else None
    inputs = resolver.job(stored, job.position).inputs.every_file()
    return provenance.RecordedJob(
        job=stored.address(job.position),
        record=record,
        inputs=[replace(as_recorded(f), url=f.url and urls.shown(f.url)) for f in inputs],
        directory=stored.context.directory,
        destination=stored.context.destination,
        started_at=(attempt and attempt.started_at) or record.origin.started_at,
        ended_at=attempt.ended_at if attempt else None,
    )


def definition(batch: int, ledger: LedgerReader) -> provenance.Definition:
    found = provenance.Definition(ledger.provenance.workflow_files(batch), {}, {})
    for row in ledger.steps.of_batch(batch):
        stored = ledger.specs.step(row.id)
        spec, private = stored.spec, stored.context.private_env
        secrets = [value for name, value in spec.env.items() if name in private]
        secrets += (*redaction.secret_values(spec.env), *redaction.secret_values(spec.params))
        shown = partial(redaction.redacted, secrets=secrets)
        found.steps[spec.name] = {
            "run": shown(spec.described()),
            "inputs": [shown(entry.path) for entry in spec.inputs],
            "outputs": [entry.path for entry in spec.outputs],
        }
        for name, value in spec.params.items():
            found.params.setdefault(name, None if redaction.is_secret_name(name) else shown(value))
    return found
