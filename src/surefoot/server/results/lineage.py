"""Describe what made one job's outputs, and which jobs made its inputs."""

from msgspec.structs import replace

from surefoot.ledger.addresses import JobRange
from surefoot.ledger.reader import LedgerReader
from surefoot.protocol.results import InputOrigin, JobProvenance
from surefoot.server.files import records
from surefoot.server.files.input_resolver import InputResolver
from surefoot.spec import urls
from surefoot.spec.provenance import as_recorded

_INPUTS_PER_PAGE = 100


def of_job(part: JobRange, start: int, ledger: LedgerReader) -> JobProvenance:
    stored, position = ledger.specs.step(part.step.id), part.positions.start
    job = stored.address(position)
    rows = ledger.results.current(stored.id, part.positions, 1)
    if not rows or not stored.spec.outputs:
        return JobProvenance(job=job)
    result = ledger.results.get(rows[0].result)
    (record,) = records.of_jobs(ledger, [records.JobResult(stored.id, position, result.id)])
    resolver = InputResolver(ledger)
    every_file = resolver.job(stored, position).inputs.every_file()
    files = list({file.path: file for file in every_file if file.digest}.values())
    shown, stop = files[start : start + _INPUTS_PER_PAGE], start + _INPUTS_PER_PAGE
    makers = {
        file.path: ledger.specs.step(step).address(at)
        for step, at, file in resolver.made_among(stored, position, shown)
    }
    removed = {row.digest for row in ledger.objects.tombstones(file.digest for file in shown)}
    has_origin = result.job and ledger.batches.get(result.batch)
    return JobProvenance(
        job=job,
        record=replace(record, outputs=[], unpublished=[], files=[], inputs={}),
        origin_job=result.job if has_origin else None,
        input_count=len(files),
        inputs=[
            InputOrigin(
                path=file.path,
                size=file.size,
                digest=None if as_recorded(file).etag else as_recorded(file).digest,
                made_by=makers.get(file.path),
                url=file.url and urls.shown(file.url),
                is_stored=not (file.in_place or file.url or file.digest in removed),
            )
            for file in shown
        ],
        next_start=stop if stop < len(files) else None,
    )
