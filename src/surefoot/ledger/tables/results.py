"""Results, the cache, and each job's link to its result.

A result is the list of files that one attempt made. It never changes, and any number of jobs can
share it through the cache.
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import msgspec

from surefoot.core.files.cache import EarlierResult, OwnHistory
from surefoot.core.files.cache_key import CacheKeyParts
from surefoot.ledger.drivers.base import Row
from surefoot.ledger.tables.base import Tables, bounds, decode_returns, encode_returns
from surefoot.protocol import codec
from surefoot.protocol.states import Miss
from surefoot.spec.calls import Piece
from surefoot.spec.files import File
from surefoot.spec.text import from_bytes, to_bytes


class ResultRow(Row):
    """Where a result came from."""

    id: int
    """The id of the attempt that made the result."""
    project: str
    batch: int
    step: int
    position: int
    job: str
    """The job's address."""
    command: str
    recipe: bytes

    def key_parts(self) -> CacheKeyParts:
        return codec.decode(self.recipe, CacheKeyParts)


class JobFilesRow(Row):
    """The latest result of a job that declares files, and why the job had to run."""

    result: int | None
    made_by: str | None
    """The address of the job that made the result, or "" if it came from a provenance record."""
    publish_order: int | None
    """The job's place in the queue for publishing, until it has been published."""
    miss: Miss | None
    forced: bool
    """True if the job must run even when the cache has a result for it."""
    evidence: bytes | None
    cids: bytes | None
    """The encoded content ids of the outputs, if they were published to IPFS."""
    next_key: str | None
    """The cache key that the job's next result will have."""
    returns: bytes | None
    """What the attempt that made the result returned. `decode_returns` reads it."""


class CurrentResultRow(Row):
    """The result that a job's dependants read."""

    position: int
    result: int
    not_before_ns: int
    """The earliest modification time that the outputs may have."""


class ResultFilesRow(CurrentResultRow):
    """A job's current result, with its encoded list of files."""

    files: bytes


class _JobRecordRow(Row):
    position: int
    result: int | None
    key: str | None
    forced: bool
    miss: Miss | None
    evidence: bytes | None


class _CacheEntryRow(Row):
    key: str
    result: int


class _ReturnsRow(Row):
    position: int
    returns: bytes | None


class CacheHit(msgspec.Struct, gc=False):
    """A job that takes an existing result."""

    step: int
    position: int
    result: int
    publish_order: int | None
    is_intermediate: bool
    """True if later steps read the outputs from the store, so they need not be published."""
    not_before_ns: int


class CacheMiss(msgspec.Struct, gc=False):
    """A job that must run, with the reason and the details that its result will get."""

    step: int
    position: int
    miss: Miss
    evidence: bytes
    key: str
    command: str
    recipe: bytes
    not_before_ns: int


class NewResult(NamedTuple):
    """What an attempt has just made, and the job that it belongs to."""

    attempt: int
    project: str
    batch: int
    step: int
    position: int
    address: str
    files: list[File]
    returns: dict[str, str] | None = None
    value: Piece | None = None
    """What the job's function returned, if the job is a call."""
    stands: bool = True
    """If the job did not accept the attempt, the result is kept, but no dependant reads it."""
    publish_order: int | None = None
    ran_as_submitter: bool = False


class _ResultParameters(msgspec.Struct, gc=False):
    id: int
    project: str
    batch: int
    step: int
    position: int
    job: str
    files: bytes
    returns: bytes | None
    value: bytes | None
    value_digest: str | None
    value_size: int | None
    ran_as_submitter: bool = False
    no_recipe: bytes = CacheKeyParts(None, None, {}, {}, [], None, {}, None).encoded()


class _JobResultParameters(msgspec.Struct, gc=False):
    id: int
    step: int
    position: int
    stands: bool
    publish_order: int | None


def _parameters_of(new: NewResult) -> _ResultParameters:
    value = new.value
    stored = (None, value.digest, value.size) if isinstance(value, File) else (value, None, None)
    encoded = codec.encode(new.files), encode_returns(new.returns)
    parameters = _ResultParameters(*new[:6], *encoded, *stored)
    parameters.ran_as_submitter = new.ran_as_submitter
    return parameters


class ResultReads(Tables):
    """Looks up results and cache entries. Lookups for the cache rules take many jobs at once."""

    def get(self, result: int) -> ResultRow:
        return self._database.one(ResultRow, "result", id=result)

    def files(self, result: int) -> list[File]:
        return codec.decode(self._database.one_value(bytes, "result_files", id=result), list[File])

    def project_of(self, result: int) -> str:
        return self._database.one_value(str, "project_of_result", id=result)

    def of_job(self, step: int, position: int) -> JobFilesRow | None:
        """Return None if the job declares no files, or its dependencies have never been met."""
        return self._database.first(JobFilesRow, "job_files", step=step, position=position)

    def current(self, step: int, positions: range, limit: int) -> list[CurrentResultRow]:
        return self._database.all(
            CurrentResultRow, "current_results", **bounds(step, positions), limit=limit
        )

    def current_with_files(self, step: int, positions: range, limit: int) -> list[ResultFilesRow]:
        return self._database.all(
            ResultFilesRow, "current_results_with_files", **bounds(step, positions), limit=limit
        )

    def returns_of(self, step: int, positions: range) -> dict[int, dict[str, str]]:
        """Map the position of each job that has succeeded to its returns, which may be empty.

        In a transaction, call `tx.save()` first. An attempt that has just ended is not in the
        ledger until then.
        """
        database, wanted = self._database, bounds(step, positions)
        of_attempts = database.all(_ReturnsRow, "returns_of_accepted_attempts", **wanted)
        # A cached job has no attempt, and only its result says what it returned.
        of_results = database.all(_ReturnsRow, "returns_of_results", **wanted)
        stored = {row.position: row.returns for row in (*of_attempts, *of_results)}
        return {position: decode_returns(each) for position, each in stored.items()}

    def missed_positions(self, step: int, positions: range, limit: int) -> list[int]:
        return self._database.column(int, "misses", **bounds(step, positions), limit=limit)

    def job_records(self, step: int, positions: Iterable[int]) -> dict[int, OwnHistory]:
        return {
            row.position: OwnHistory(
                row.result,
                row.key,
                (row.miss or Miss.REDO) if row.forced else None,
                from_bytes(row.evidence or b"").split("\n"),
            )
            for row in self._database.among(_JobRecordRow, "job_records", positions, step=step)
        }

    def cache_entries(self, project: str, keys: Iterable[str]) -> dict[str, int]:
        """Map each key that is in the project's cache to the id of its result."""
        rows = self._database.among(_CacheEntryRow, "cache_entries", keys, project=project)
        return {row.key: row.result for row in rows}

    def to_compare(self, results: Iterable[int]) -> dict[int, EarlierResult]:
        """Load earlier results, so that a cache miss can say what is different from them."""
        return {
            row.id: EarlierResult(row.project, row.key_parts(), row.command)
            for row in self._database.among(ResultRow, "results_to_compare", results)
        }


class ResultWrites(ResultReads):
    """Saves results, cache entries and the outcomes of cache lookups."""

    def save_hits(self, hits: Sequence[CacheHit]) -> None:
        self._database.write("save_hit", hits)

    def save_misses(self, misses: Sequence[CacheMiss]) -> None:
        self._database.write("save_miss", misses)

    def save_failures(self, step: int, evidence_by_position: dict[int, str]) -> None:
        """Record why jobs failed or were omitted, when there is no attempt to hold the reason."""
        rows = [
            {"step": step, "position": position, "evidence": to_bytes(evidence)}
            for position, evidence in evidence_by_position.items()
        ]
        self._database.write("save_job_evidence", rows)

    def insert(self, results: Sequence[NewResult]) -> None:
        """Save each result under the cache key that its job's last miss recorded."""
        self._database.write("insert_result", [_parameters_of(new) for new in results])
        of_jobs = [
            _JobResultParameters(new.attempt, new.step, new.position, new.stands, new.publish_order)
            for new in results
        ]
        self._database.write("save_job_result", of_jobs)

    def add_to_cache(self, results: Iterable[NewResult]) -> None:
        rows = [{"project": new.project, "id": new.attempt} for new in results]
        self._database.write("save_cache_entry", rows)

    def remove_from_cache(self, project: str, result: int) -> None:
        self._database.run("delete_cache_entry", project=project, id=result)

    def withdraw(self, jobs: Iterable[tuple[int, range]]) -> None:
        """Stop these jobs' results from being read by their dependants, or published."""
        self._database.write("withdraw_results", [bounds(*each) for each in jobs])

    def force(self, jobs: Iterable[tuple[int, range]], miss: Miss, evidence: str) -> None:
        """Make these jobs run the next time, even if the cache has results for them."""
        why = {"miss": miss, "evidence": to_bytes(evidence)}
        self._database.write("force_jobs", [{**bounds(*each), **why} for each in jobs])
