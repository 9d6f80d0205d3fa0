"""Load what the cache rules need for some jobs of one step, and apply those rules."""

from collections.abc import Mapping
from typing import NamedTuple

from surefoot.core.files import cache, dates
from surefoot.core.files.cache import CacheQuery, Hit, Missed
from surefoot.ledger import cache_tables
from surefoot.ledger.drivers.base import Database
from surefoot.ledger.spec_cache import StoredStep
from surefoot.server.files.input_resolver import ResolvedJob


class Verdict(NamedTuple):
    """The result of looking one job up in the cache: a hit, or a miss with its reason."""

    query: CacheQuery
    found: Hit | Missed
    not_before_ns: int
    """The earliest modification time that the job's outputs may have."""


def look_up(
    database: Database, stored: StoredStep, jobs: Mapping[int, ResolvedJob], now_ns: int
) -> dict[int, Verdict]:
    """Look up jobs in the cache. `jobs` and the result are both keyed by position.

    This takes four bulk queries, however many jobs there are.
    """
    context = stored.context
    queries = {position: _query(job) for position, job in jobs.items()}
    own = cache_tables.job_records(database, stored.id, queries)
    entries = cache_tables.cache_entries(
        database, stored.project, (q.key for q in queries.values())
    )
    decided = {at: cache.decide(q, own.get(at), entries.get(q.key)) for at, q in queries.items()}

    # For a hit, only the first output's record is needed, to work out the modification times.
    outputs = {at: q.outputs[:1] if decided[at] else q.outputs for at, q in queries.items()}
    every_output = (output for listed in outputs.values() for output in listed)
    published = cache_tables.published(database, context.destination, every_output)
    records = {
        at: [published[o] for o in listed if o in published] for at, listed in outputs.items()
    }
    unexplained = (record.result for at in queries if not decided[at] for record in records[at])
    earlier = cache_tables.earlier_results(database, unexplained)

    verdicts = {}
    for position, query in queries.items():
        found = decided[position]
        if found is None:
            results = [earlier[record.result] for record in records[position]]
            last = cache.result_to_compare(results, stored.project, context.is_foreign)
            found = cache.explain_miss(query, last)
        earliest = dates.earliest_allowed(map(dates.newest, jobs[position].inputs.files), now_ns)
        if isinstance(found, Hit) and records[position]:
            (there,) = records[position]
            replaces = there.result != found.result
            earliest = dates.earliest_for_cached(earliest, there.not_before_ns, replaces, now_ns)
        verdicts[position] = Verdict(query, found, earliest)
    return verdicts


def _query(job: ResolvedJob) -> CacheQuery:
    stored, parts = job.stored, job.key_parts()
    outputs = [output.path for output in job.outputs]
    uses_cache = stored.spec.cache, stored.context.use_cache
    return CacheQuery(parts, parts.key(), outputs, *uses_cache, job.inputs.unmade)
