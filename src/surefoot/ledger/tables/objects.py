"""Which project may read each stored object, and what keeps the object in the store.

A reference keeps an object from `gc`. A tombstone records that `gc` has decided to delete it.
"""

from collections.abc import Iterable
from typing import Literal, NamedTuple

from surefoot.ledger.drivers.base import Row
from surefoot.ledger.tables.base import Tables

HolderKind = Literal["upload", "input", "result", "checkpoint", "schedule"]
_AFTER_EVERY_NAME = chr(0x10FFFF)


class Holder(NamedTuple):
    """Something in a project that refers to stored objects, and so keeps them from `gc`."""

    kind: HolderKind
    holder: int
    """The id of a batch, result, checkpoint or schedule. For an upload, an id taken at the time."""
    project: str


class ReferenceRow(Row):
    """An object that a holder refers to, and the project that may therefore read it."""

    digest: str
    project: str


class TombstoneRow(Row):
    """An object that `gc` has deleted, or is about to delete."""

    digest: str
    intermediate: bool
    """True if it was an intermediate output, which need not be made again unless a job reads it."""
    deleted: int | None
    """An id that was taken after the object's bytes were deleted. None until then."""


class ObjectReads(Tables):
    """Looks up references and tombstones."""

    def is_readable(self, digest: str, project: str | None) -> bool:
        """Return whether a project may read an object. None means any project."""
        first, last = ("", _AFTER_EVERY_NAME) if project is None else (project, project)
        return self._database.exists("readable", digest=digest, first=first, last=last)

    def references_of(self, kind: HolderKind, holder: int) -> list[ReferenceRow]:
        return self._database.all(ReferenceRow, "references_of", kind=kind, holder=holder)

    def tombstones(self, digests: Iterable[str]) -> list[TombstoneRow]:
        return self._database.among(TombstoneRow, "tombstones", filter(None, digests))

    def tombstones_of_result(self, result: int) -> list[TombstoneRow]:
        return self._database.all(TombstoneRow, "tombstones_of_result", id=result)


class ObjectWrites(ObjectReads):
    """Adds and deletes references and tombstones."""

    def add_references(self, holder: Holder, digests: Iterable[str]) -> None:
        rows = [{"digest": each, **holder._asdict()} for each in dict.fromkeys(digests) if each]
        self._database.write("insert_reference", rows)

    def replace_references(self, holder: Holder, digests: Iterable[str]) -> None:
        self.delete_references(holder.kind, holder.holder)
        self.add_references(holder, digests)

    def delete_references(self, kind: HolderKind, holder: int) -> None:
        self._database.run("delete_references", kind=kind, holder=holder)

    def delete_upload_references(self, project: str, digests: Iterable[str]) -> None:
        rows = [{"digest": each, "project": project} for each in digests]
        self._database.write("delete_upload_reference", rows)

    def save_tombstones(self, tombstones: list[TombstoneRow]) -> None:
        self._database.write("save_tombstone", tombstones)

    def mark_tombstones_deleted(self, new_id: int) -> bool:
        """Stamp every pending tombstone with `new_id`, and return whether there was any."""
        return bool(self._database.changed("mark_tombstones_deleted", deleted=new_id))

    def clear_tombstones(self, digests: Iterable[str], stored_after: int) -> int | None:
        """Clear the tombstones of objects that have been stored again, and return None.

        If any object may have been deleted after it was stored, no tombstone is cleared. The result
        is then the id of the latest such deletion, or 0 if no such deletion has finished yet.
        """
        rows = self.tombstones(digests)
        deletions = (row.deleted or 0 for row in rows)
        if too_late := [deleted for deleted in deletions if not 0 < deleted <= stored_after]:
            return max(too_late)
        self._database.write("delete_tombstone", rows)
        return None
