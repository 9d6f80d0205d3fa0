"""Record which project may read each stored object, and what keeps the object in the store."""

from collections.abc import Iterable, Iterator
from typing import Literal, NamedTuple

from surefoot.ledger.drivers.base import Database, Row
from surefoot.protocol import codec
from surefoot.spec.files import File, Reference, stored_among

Kind = Literal["upload", "input", "result", "checkpoint", "schedule"]


class Holder(NamedTuple):
    """Something in a project that refers to stored objects, and so keeps them from `gc`."""

    kind: Kind
    holder: int
    """The id of a batch, result, checkpoint or schedule. For an upload, an id taken at the time."""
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
    """Clear the tombstones of objects that have been stored again, and return None.

    If any object may have been deleted after it was stored, no tombstone is cleared. The result is
    then the id of the latest such deletion, or 0 if no such deletion has finished yet.
    """
    rows = tombstones(database, digests)
    if late := [r["deleted"] or 0 for r in rows if not 0 < (r["deleted"] or 0) <= stored_after]:
        return int(max(late))
    database.write("delete_tombstone", [{"digest": row["digest"]} for row in rows])
    return None


def holdings(database: Database) -> Iterator[tuple[Holder, dict[str, str], bool]]:
    """Recompute what each holder refers to, without using the `reference` table.

    Each item is a holder, its paths by digest, and whether those files may still be read.
    """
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
