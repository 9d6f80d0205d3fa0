"""The results that submitters offer from their records, and the files that define a batch."""

from collections.abc import Iterable, Sequence

from surefoot.ledger.drivers.base import Row
from surefoot.ledger.tables.base import Tables
from surefoot.protocol import codec
from surefoot.spec.batch import WorkflowFiles
from surefoot.spec.provenance import Offer


class WholeResultRow(Row):
    """Every column of a result."""

    id: int
    project: str
    batch: int
    step: int
    position: int
    job: str
    key: str
    files: bytes
    command: str
    recipe: bytes
    returns: bytes | None
    origin: bytes | None
    """None unless the result came from an offer."""


class _OfferRow(Row):
    data: bytes


class ProvenanceReads(Tables):
    """Looks up offers, and what records are built from."""

    def has_offers(self, step: int) -> bool:
        return self._database.exists("any_offer", step=step)

    def offers(self, step: int, keys: Iterable[str]) -> dict[str, Offer]:
        rows = self._database.among(_OfferRow, "offers", keys, step=step)
        return {offer.key: offer for offer in (codec.decode(row.data, Offer) for row in rows)}

    def of_batch(self, batch: int) -> list[Offer]:
        stored = self._database.column(bytes, "offers_of_batch", batch=batch)
        return [codec.decode(data, Offer) for data in stored]

    def results(self, ids: Iterable[int]) -> dict[int, WholeResultRow]:
        return {row.id: row for row in self._database.among(WholeResultRow, "whole_results", ids)}

    def workflow_files(self, batch: int) -> list[WorkflowFiles]:
        stored = self._database.column(bytes, "workflow_files", batch=batch)
        return [codec.decode(data, WorkflowFiles) for data in stored]


class ProvenanceWrites(ProvenanceReads):
    """Saves offers, the results that jobs take from them, and workflow files."""

    def save_offers(self, step: int, offers: Iterable[Offer]) -> None:
        rows = [{"step": step, "key": each.key, "data": codec.encode(each)} for each in offers]
        self._database.write("save_offer", rows)

    def insert_results(self, rows: Sequence[WholeResultRow]) -> None:
        self._database.write("insert_adopted_result", rows)

    def save_workflow_files(self, step: int, files: WorkflowFiles) -> None:
        self._database.run("save_workflow_files", step=step, data=codec.encode(files))
