"""Read and write results, cache entries and published paths, for many jobs at once."""

from collections.abc import Iterable, Mapping

from surefoot.core.files.cache import EarlierResult, JobRecord
from surefoot.core.files.cache_key import CacheKeyParts
from surefoot.core.files.publishing import PublishedOutput
from surefoot.ledger.drivers.base import Database
from surefoot.ledger.submissions import output_key
from surefoot.protocol import codec
from surefoot.protocol.states import Miss
from surefoot.spec.text import from_bytes, to_bytes


def job_records(database: Database, step: int, positions: Iterable[int]) -> dict[int, JobRecord]:
    return {
        row["position"]: JobRecord(
            row["result"],
            row["key"],
            Miss(row["miss"] or Miss.REDO) if row["forced"] else None,
            from_bytes(row["evidence"] or b"").split("\n"),
        )
        for row in database.all_among("job_records", positions, step=step)
    }


def cache_entries(database: Database, project: str, keys: Iterable[str]) -> dict[str, int]:
    """Map each key that is in the project's cache to the id of its result."""
    rows = database.all_among("cache_entries", keys, project=project)
    return {row["key"]: row["result"] for row in rows}


def earlier_results(database: Database, ids: Iterable[int]) -> dict[int, EarlierResult]:
    return {
        row["id"]: EarlierResult(
            row["project"], codec.decode(row["recipe"], CacheKeyParts), row["command"]
        )
        for row in database.all_among("results_to_compare", ids)
    }


def published(database: Database, root: str, outputs: Iterable[str]) -> dict[str, PublishedOutput]:
    """Look up what was last published at each of these output paths under `root`.

    Paths that have no record are left out.
    """
    by_key = {output_key(root, output): output for output in outputs}
    return {
        by_key[row["path"]]: PublishedOutput(
            from_bytes(row["path"][row["root"] :]),
            row["result"],
            row["batch"],
            row["not_before_ns"],
            codec.decode(row["etags"], dict[str, str]) if row["etags"] else {},
        )
        for row in database.all_among("published_among", by_key)
    }


def save_published(database: Database, root: str, records: Mapping[str, PublishedOutput]) -> None:
    root_length = len(to_bytes(root))
    rows = [
        {
            "path": output_key(root, output),
            "root": root_length,
            "result": record.result,
            "batch": record.batch,
            "not_before_ns": record.not_before_ns,
            "etags": codec.encode(record.etags) if record.etags else None,
        }
        for output, record in records.items()
    ]
    database.write("save_published", rows)
