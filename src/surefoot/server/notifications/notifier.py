"""Send the notifications that are in the ledger, so that no destination waits for another."""

import asyncio
import os
from collections.abc import AsyncIterator, Hashable, Mapping
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from weakref import WeakValueDictionary

from surefoot.core.model.changes import Effects
from surefoot.core.model.state import State
from surefoot.core.notifications import events
from surefoot.core.notifications.messages import Message
from surefoot.ledger.tables.notifications import NotificationRow
from surefoot.server.automation.sender import Failure, Outcome, Sender, add_to_history
from surefoot.server.batches.destinations import NO_APPRISE, has_apprise
from surefoot.server.commit_queue import CommitQueue
from surefoot.server.daemon_threads import in_daemon_thread
from surefoot.server.notifications.recording import record_notifications
from surefoot.server.read_view import ReadView
from surefoot.server.transaction import Transaction
from surefoot.spec.destinations import NotificationConfig
from surefoot.spec.notify import is_address
from surefoot.spec.units import format_seconds

_TRY_SECONDS = 90.0
_MAIL_CONNECTIONS = 8


class Notifier(Sender[NotificationRow]):
    """Records each round's notifications, and sends them after the commit."""

    def __init__(
        self,
        view: ReadView,
        commits: CommitQueue,
        config: NotificationConfig,
        public_url: str | None,
    ) -> None:
        super().__init__(commits)
        self.config = config
        self.given_up = 0
        self._view = view
        self._public_url = public_url
        self._newest_id = 0
        self._locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()
        self._mail_connections = asyncio.Semaphore(_MAIL_CONNECTIONS)

    def record_round(self, tx: Transaction) -> None:
        if record_notifications(tx, self.config.stuck_after_seconds):
            tx.outbox.append(self._wake.set)

    @property
    def is_busy(self) -> bool:
        return super().is_busy or events.has_unreported_stuck_batch(self._view.state)

    def on_committed(self, _effects: Effects, _state: State) -> None:
        pass

    async def send_test(self, destination: str, user: str) -> Failure | None:
        """Try once, at once, without the ledger."""
        body = f"{user} sent this to check that the server can notify {destination}."
        message = Message("A test from Surefoot", body, "info")
        if not is_address(destination):
            message = message.for_chat()
        return await self._call_apprise(destination, message, "/ui/", os.urandom(8).hex())

    def _pending(self) -> Mapping[Hashable, NotificationRow]:
        rows = self._view.ledger.notifications.unsent(after=self._newest_id)
        self._newest_id = rows[-1].id if rows else self._newest_id
        return {row.id: row for row in rows}

    def _turn(self, message: NotificationRow) -> AbstractAsyncContextManager[object]:
        return self._turn_of(message.destination)

    @asynccontextmanager
    async def _turn_of(self, destination: str) -> AsyncIterator[None]:
        """Send to a destination one message at a time, which keeps its messages in order."""
        lock = self._locks.setdefault(destination, asyncio.Lock())
        async with lock:
            if is_address(destination):
                async with self._mail_connections:
                    yield
            else:
                yield

    def _count_try(self, message: NotificationRow, tx: Transaction) -> None:
        tx.ledger.notifications.count_try(message.id)

    async def _send(self, message: NotificationRow) -> Failure | None:
        text, page = Message(message.title, message.body, message.tone), f"/ui/b/{message.batch}"
        return await self._call_apprise(message.destination, text, page, str(message.id))

    def _record(self, message: NotificationRow, outcome: Outcome, tx: Transaction) -> None:
        event = "notify_failed" if outcome.failure else "notified"
        subject = f"{message.event} to {message.destination}"
        has_batch = add_to_history(tx, message.batch, event, outcome.in_words(subject))
        is_last = outcome.pause_seconds is None
        if outcome.failure and (has_batch or not is_last):
            tx.ledger.notifications.save_failure(message.id, outcome.failure.cause, is_last)
        else:
            tx.ledger.notifications.delete(message.id)
        if outcome.failure and is_last:
            tx.outbox.append(self._count_given_up)

    def _count_given_up(self) -> None:
        self.given_up += 1

    async def _call_apprise(
        self, destination: str, message: Message, page: str, id_: str
    ) -> Failure | None:
        url = self.config.url_of(destination)
        if url is None:
            return Failure("the server's config.yaml no longer allows it", is_final=True)
        if not has_apprise():
            return Failure(NO_APPRISE)
        if self._public_url:
            message = message._replace(body=f"{message.body}\n{self._public_url}{page}")

        def send() -> Failure | None:
            from surefoot.server.notifications import apprise_calls  # It is slow to import.

            return apprise_calls.send(url, destination, message, f"surefoot.{id_}")

        try:
            async with asyncio.timeout(_TRY_SECONDS):
                return await in_daemon_thread(send)
        except TimeoutError:
            return Failure(f"it did not answer within {format_seconds(_TRY_SECONDS)}")
        except Exception as error:  # A broken installation of Apprise must not stop the server.
            return Failure(f"Apprise raised {type(error).__name__}")
