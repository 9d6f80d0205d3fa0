"""Send a webhook when a batch ends.

Delivery is at least once, and requests are signed according to the Standard Webhooks specification.
"""

import asyncio
import base64
import hmac
import ssl
import threading
import time
from collections.abc import Sequence
from concurrent.futures import Future
from contextlib import closing, suppress
from functools import cache, partial

from surefoot.core.model.changes import Effects
from surefoot.core.model.state import State
from surefoot.errors import SurefootError
from surefoot.ledger.tables.webhooks import DeliveryRow
from surefoot.server.auth.secrets import Vault
from surefoot.server.batches.admission import check_webhook_host
from surefoot.server.batches.control import load_for_editing
from surefoot.server.commit_queue import CommitQueue
from surefoot.server.read_view import ReadView
from surefoot.server.transaction import Transaction
from surefoot.spec import webhooks
from surefoot.spec.text import printable
from surefoot.spec.units import format_seconds
from surefoot.spec.webhooks import WebhookUrl
from surefoot.transport.servers import describe_network_error

_PAUSES_SECONDS = (1, 5, 30, 120, 600, 1800, 3600, 7200, 14400)
_REPLY_SECONDS = 10.0
_AT_ONCE = 16
_tls = cache(ssl.create_default_context)


def _signature(key: bytes, id_: str, timestamp: int, body: bytes) -> str:
    digest = hmac.digest(webhooks.signing_key(key), f"{id_}.{timestamp}.".encode() + body, "sha256")
    return f"v1,{base64.b64encode(digest).decode()}"


async def _post(place: WebhookUrl, headers: dict[str, object], body: bytes) -> int:
    """Send one POST request, and return the status code of the response.

    No redirect is followed, because it could lead to a host that the operator has not allowed.
    """
    from surefoot.storage.http_client import NetworkExchange  # It is slow to import.

    tls = _tls() if place.is_tls else None
    exchange = NetworkExchange.to(place.host.strip("[]"), place.port, tls, _REPLY_SECONDS)
    sent = {name: str(value) for name, value in headers.items()}
    sent |= {"Content-Length": str(len(body)), "Connection": "close"}
    status: Future[int] = Future()

    def send() -> None:
        with closing(exchange):
            if status.set_running_or_notify_cancel():
                try:
                    exchange.send("POST", place.target, sent, [body])
                    status.set_result(exchange.status)
                except Exception as error:
                    status.set_exception(error)

    # A slow receiver must not occupy a shared thread, or keep the server from exiting.
    threading.Thread(target=send, daemon=True).start()
    try:
        async with asyncio.timeout(_REPLY_SECONDS):
            return await asyncio.wrap_future(status)
    finally:
        if not status.done():
            exchange.abort()


class Webhooks:
    """Sends the pending webhooks in the ledger, and retries failures with growing delays."""

    def __init__(
        self, view: ReadView, commits: CommitQueue, vault: Vault, hosts: Sequence[str]
    ) -> None:
        self._view = view
        self._commits = commits
        self._vault = vault
        self._hosts = hosts
        self._wake = asyncio.Event()
        self._connections = asyncio.Semaphore(_AT_ONCE)
        self._sending: set[tuple[int, int]] = set()

    @property
    def is_busy(self) -> bool:
        return bool(self._sending)

    def on_committed(self, effects: Effects, _state: State) -> None:
        if any(batch.has_webhook for batch in effects.ended_batches):
            self._wake.set()

    def on_reloaded(self) -> None:
        self._wake.set()

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            while True:
                self._wake.clear()
                # If the ledger is down, a reload will follow and wake this loop again.
                with suppress(SurefootError):
                    for row in self._view.ledger.webhooks.pending():
                        if (key := (row.batch, row.sequence)) not in self._sending:
                            self._sending.add(key)
                            task = tasks.create_task(self._deliver(row))
                            task.add_done_callback(lambda _, k=key: self._sending.discard(k))  # type: ignore[misc]
                await self._wake.wait()

    async def _deliver(self, row: DeliveryRow) -> None:
        for pause in (*_PAUSES_SECONDS[row.tries :], None):
            async with self._connections:
                failure = await self._try(row)
            is_last = not failure or pause is None
            then = f"trying again in {format_seconds(pause)}" if pause else "giving up"
            event = "webhook_failed" if failure else "webhook_sent"
            message = webhooks.parse_url(row.webhook).origin + (
                f": {failure}; {then}" if failure else ""
            )
            while True:
                with suppress(SurefootError):
                    await self._commits.request(partial(_record_try, row, event, message, is_last))
                    break
            if is_last:
                return
            await asyncio.sleep(pause or 0)

    async def _try(self, row: DeliveryRow) -> str | None:
        """Try to deliver the webhook once. Return what went wrong, or None on success."""
        id_, now = (
            f"sf_{row.batch}_{row.sequence}_{row.submitted_at:.0f}",
            int(time.time()),
        )
        try:
            place = check_webhook_host(row.webhook, self._hosts)
            key = self._vault.decrypt(self._view.ledger, row.project, webhooks.KEY_NAME)
            headers = {
                "Content-Type": "application/json",
                "User-Agent": "surefoot",
                "Webhook-Id": id_,
                "Webhook-Timestamp": now,
                "Webhook-Signature": _signature(key, id_, now, row.body),
            }
            status = await _post(place, headers, row.body)
        except TimeoutError:
            return f"it did not answer within {format_seconds(_REPLY_SECONDS)}"
        except ConnectionRefusedError:
            return "the connection was refused"
        except (SurefootError, OSError, ValueError) as error:
            return (
                describe_network_error(error) if isinstance(error, OSError) else str(error)
            ).rstrip(".")
        return None if 200 <= status < 300 else f"it answered {status}"


def _record_try(row: DeliveryRow, event: str, message: str, is_last: bool, tx: Transaction) -> None:
    if is_last:
        tx.ledger.webhooks.delete(row)
    else:
        tx.ledger.webhooks.count_try(row)
    if batch := tx.ledger.batches.get(row.batch):
        tx.state.record(load_for_editing(tx, batch), event, printable(message))
