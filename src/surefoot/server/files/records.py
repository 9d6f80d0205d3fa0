"""Build the provenance records of jobs from their results in the ledger."""

from collections.abc import Iterator, Sequence
from hashlib import sha256
from typing import NamedTuple

from surefoot.core.files import records
from surefoot.core.files.cache_key import CacheKeyParts
from surefoot.ledger.reader import LedgerReader
from surefoot.ledger.spec_cache import StoredStep
from surefoot.ledger.tables.base import decode_returns
from surefoot.ledger.tables.provenance import WholeResultRow
from surefoot.protocol import codec
from surefoot.spec import paths
from surefoot.spec.files import File
from surefoot.spec.output_fates import withholds
from surefoot.spec.provenance import Origin, Record

_RESULTS_PER_QUERY = 64
_BYTES_PER_MESSAGE = 8 << 20


class JobResult(NamedTuple):
    """A job, and the result that it made or took."""

    step: int
    position: int
    result: int


def server_id(ledger: LedgerReader) -> str:
    ledger_id = ledger.settings.get("id")
    return sha256(ledger_id).hexdigest()[:16] if ledger_id else ""


def of_jobs(ledger: LedgerReader, jobs: Sequence[JobResult]) -> Iterator[Record]:
    """Yield the jobs' records in order, but only as many as fit in one message."""
    builder, size = _Builder(ledger), 0
    for start in range(0, len(jobs), _RESULTS_PER_QUERY):
        some = jobs[start : start + _RESULTS_PER_QUERY]
        rows = ledger.provenance.results(job.result for job in some)
        for job in some:
            row = rows[job.result]
            yield builder.record(ledger.specs.step(job.step), job.position, row)
            if (size := size + len(row.recipe) + len(row.files)) > _BYTES_PER_MESSAGE:
                return


def origin_of(ledger: LedgerReader, result: int) -> Origin | None:
    """Return where a result was made, if it came from a record."""
    origin = ledger.provenance.results([result])[result].origin
    return codec.decode(origin, Origin) if origin else None


class _Builder:
    def __init__(self, ledger: LedgerReader) -> None:
        self._ledger = ledger
        self._server = server_id(ledger)
        self._installed: dict[tuple[int, int], dict[str, str]] = {}

    def record(self, stored: StoredStep, position: int, row: WholeResultRow) -> Record:
        parts, jobs = codec.decode(row.recipe, CacheKeyParts), stored.jobs
        outputs = paths.outermost(path for path, _, _ in parts.outputs)
        return records.build(
            stored.spec,
            parts,
            codec.decode(row.origin, Origin) if row.origin else self._origin(row, parts),
            key=row.key,
            command=row.command,
            outputs=outputs,
            unpublished=jobs.fates(position).withheld() if withholds(stored.spec.outputs) else [],
            files=codec.decode(row.files, list[File]),
            returns=decode_returns(row.returns),
            values=jobs.named(position),
            private_env=stored.context.private_env,
        )

    def _origin(self, row: WholeResultRow, parts: CacheKeyParts) -> Origin:
        # The packages are those that the job ran with, and not those of a later cache hit.
        maker, ledger = (row.batch, row.step), self._ledger
        if maker not in self._installed:
            is_kept = bool(parts.inherited) and ledger.batches.get(row.batch)
            self._installed[maker] = (
                ledger.specs.step(row.step).context.installed if is_kept else {}
            )
        started_at = row.id // 1000 / 1000  # An attempt's id is a time in microseconds.
        return Origin(
            self._server, row.project, row.job, started_at, parts.inherited, self._installed[maker]
        )
