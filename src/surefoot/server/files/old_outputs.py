"""Recognise files in a project directory that earlier batches published as outputs."""

from collections.abc import Callable
from functools import cache

from surefoot.ledger.reader import LedgerReader
from surefoot.ledger.tables.declared_files import output_key
from surefoot.ledger.tables.publishing import NewerOutputRow, PublishedRow, ReplacedRow
from surefoot.protocol.files import FilesInProject, OldOutput
from surefoot.spec import paths
from surefoot.spec.text import counted, from_bytes, quoted, to_bytes


def published_as(ledger: LedgerReader, root: str, path: str, digest: str) -> PublishedRow | None:
    """Return the publishing record for `path`, if the last output there had this digest."""
    for declared in (path, *paths.parents(path)):
        if row := ledger.publishing.at(output_key(root, declared)):
            name = from_bytes(to_bytes(root + path)[row.root :])
            found = ledger.specs.result(row.result).at(name)
            if found and found[0].digest == digest:
                return row
    return None


def among(
    ledger: LedgerReader, asked: FilesInProject, sees: Callable[[str], bool]
) -> list[OldOutput]:
    root = asked.root.rstrip("/") + "/"

    @cache
    def has_outputs(top: str) -> bool:
        """Return whether anything may have been published under the top-level name `top`.

        Most inputs are in directories with no outputs, and one query then covers all of them.
        """
        low = output_key(root, top)
        # "0" is the byte after "/", so this range includes every path under `top`.
        return ledger.publishing.any_between(low, low + b"0")

    found = []
    for path, digest in asked.digests.items():
        row = has_outputs(path.partition("/")[0]) and published_as(ledger, root, path, digest)
        if row and is_visible(ledger, row, sees):
            batch = ledger.batches.get(row.batch)
            found.append(OldOutput(path, row.batch, batch.name if batch else None))
    return found


def is_visible(ledger: LedgerReader, row: PublishedRow, sees: Callable[[str], bool]) -> bool:
    """Return whether a caller sees the result, or the batch that published it.

    They are in different projects if one batch took the result of another, and either has moved.
    """
    if sees(ledger.results.project_of(row.result)):
        return True
    batch = ledger.batches.get(row.batch)
    return batch is not None and sees(batch.project)


def of_newer_batches(ledger: LedgerReader, batch: int) -> list[str]:
    """Return a warning if running `batch` again will publish over a newer batch's outputs."""
    row = ledger.publishing.newer_outputs_to_replace(batch)
    return [_replacement_warning(batch, row, row.count)] if row else []


def of_newer_batches_at(
    ledger: LedgerReader, batch: int, runs_again: Callable[[int, int], bool]
) -> list[str]:
    """Return the same warning in advance. `runs_again` takes a job's step and position."""
    newer = ledger.publishing.newer_outputs(batch)
    rows = (row for row in newer if runs_again(row.step, row.position))
    first = next(rows, None)
    return [_replacement_warning(batch, first, 1 + sum(1 for _ in rows))] if first else []


def _replacement_warning(batch: int, first: NewerOutputRow | ReplacedRow, count: int) -> str:
    path = quoted(from_bytes(first.path[first.root :]), 300)
    others = f" It will also replace {counted(count - 1, 'other output')}." if count > 1 else ""
    return (
        f"batch {first.batch} is newer, and has published {path}. Batch {batch} will replace "
        f"that output, and keep the newer version under {paths.RESERVED_FOLDER}/replaced.{others}"
    )
