"""The notifications that have not been delivered, and what each batch has asked for."""

from collections.abc import Iterable

from surefoot.core.model.entities import Batch
from surefoot.core.notifications.messages import Message, Tone
from surefoot.ledger.drivers.base import Row
from surefoot.ledger.tables.base import Tables
from surefoot.protocol import codec
from surefoot.spec.notify import Event


class NotificationRow(Row):
    """One message for one destination. The row is deleted once the message has been sent."""

    id: int
    batch: int
    event: Event
    destination: str
    title: str
    body: str
    tone: Tone
    tries: int
    failure: str | None
    """What went wrong in the last try."""
    is_given_up: bool


class NotificationReads(Tables):
    """Lists the notifications that are still to be sent, and those that have failed."""

    def unsent(self, after: int) -> list[NotificationRow]:
        return self._database.all(NotificationRow, "unsent_notifications", after=after)

    def failed(self, batch: int, limit: int) -> list[NotificationRow]:
        """List a batch's notifications whose last try failed, newest first."""
        return self._database.all(NotificationRow, "failed_notifications", batch=batch, limit=limit)


class NotificationWrites(NotificationReads):
    """Adds notifications, and records their outcomes."""

    def insert(
        self, id_: int, batch: int, event: Event, destination: str, message: Message
    ) -> None:
        self._database.run(
            "insert_notification",
            id=id_,
            batch=batch,
            event=event.value,
            destination=destination,
            title=message.title,
            body=message.body,
            tone=message.tone,
        )

    def count_try(self, id_: int) -> None:
        self._database.run("count_notification_try", id=id_)

    def save_failure(self, id_: int, failure: str, is_given_up: bool) -> None:
        self._database.run(
            "save_notification_failure", id=id_, failure=failure, is_given_up=is_given_up
        )

    def delete(self, id_: int) -> None:
        self._database.run("delete_notification", id=id_)

    def save_batches(self, batches: Iterable[Batch]) -> None:
        rows = [
            {
                "id": batch.id,
                "notify": codec.encode(batch.notify) if batch.notify else None,
                "notified": " ".join(sorted(batch.notified)),
            }
            for batch in batches
        ]
        self._database.write("save_batch_notifications", rows)
