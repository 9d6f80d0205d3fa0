"""Which project may read which stored object, and what holds it there."""

from collections.abc import Iterable, Iterator
from typing import Literal, NamedTuple

from surefoot.ledger.drivers.base import Database, Row
from surefoot.protocol import codec
from surefoot.spec.files import File, Reference, stored_among

Kind = Literal["upload", "input", "result", "checkpoint", "schedule"]


class Holder(NamedTuple):
    kind: Kind
    holder: int
    """The id of a batch, result, checkpoint or schedule, or one taken at an upload."""
    project: str


def hold(database: Database, holder: Holder, digests: Iterable[str]) -> None:
    rows = [{"digest": each, **holder._asdict()} for each in dict.fromkeys(digests) if each]
    database.write("insert_reference", rows)


def hold_only(database: Database, holder: Holder, digests: Iterable[str]) -> None:
    database.all("delete_references", kind=holder.kind, holder=holder.holder)
    hold(database, holder, digests)


def tombstones(database: Database, digests: Iterable[str]) -> list[Row]:
    found = (database.one("tombstone", digest=each) for each in dict.fromkeys(digests) if each)
    return [row for row in found if row]


def take_back(database: Database, digests: Iterable[str], stored_after: int) -> int | None:
    """Clear the tombstones of objects that have been stored again.

    If one may have been deleted after it was stored, clear none, and give the id of that deletion.
    """
    rows = tombstones(database, digests)
    if late := [r["deleted"] or 0 for r in rows if not 0 < (r["deleted"] or 0) <= stored_after]:
        return int(max(late))
    database.write("delete_tombstone", [{"digest": row["digest"]} for row in rows])
    return None


def holdings(database: Database) -> Iterator[tuple[Holder, dict[str, str], bool]]:
    """Work out afresh what each holder holds, as paths by digest, and if that may yet be read."""
    for row in database.rows("holders_of_files"):
        try:
            files = codec.decode(row["files"], list[File])
        except (TypeError, ValueError):
            raise database.corrupt(
                f"the files of {row['kind']} {row['id']} cannot be read"
            ) from None
        paths = {file.digest: file.path for file in files if file.digest}
        yield Holder(row["kind"], row["id"], row["project"]), paths, bool(row["is_wanted"])
    for batch in database.all("kept_batches"):
        bound = (
            codec.decode(r["refs"], list[Reference])
            for r in database.rows("inputs", batch=batch["id"])
        )
        paths = {file.digest: file.path for each in bound for file in stored_among(each)}
        yield Holder("input", batch["id"], batch["project"]), paths, True
