"""The webhooks that still have to be delivered."""

from surefoot.ledger.drivers.base import Row
from surefoot.ledger.tables.base import Tables


class DeliveryRow(Row):
    """A webhook to deliver, with the details of the batch whose end it reports."""

    batch: int
    sequence: int
    body: bytes
    tries: int
    webhook: str
    """The URL to post to."""
    project: str
    submitted_at: float


class WebhookReads(Tables):
    """Lists pending deliveries."""

    def pending(self) -> list[DeliveryRow]:
        return self._database.all(DeliveryRow, "deliveries")


class WebhookWrites(WebhookReads):
    """Adds deliveries, and records their outcomes."""

    def insert(self, batch: int, sequence: int, body: bytes) -> None:
        self._database.run("insert_delivery", batch=batch, sequence=sequence, body=body)

    def count_try(self, delivery: DeliveryRow) -> None:
        self._database.run("count_try", batch=delivery.batch, sequence=delivery.sequence)

    def delete(self, delivery: DeliveryRow) -> None:
        self._database.run("delete_delivery", batch=delivery.batch, sequence=delivery.sequence)
