"""Send a webhook when a batch ends.

Delivery is at least once, and requests are signed according to the Standard Webhooks specification.
"""

import asyncio
import base64
import hmac
import ssl
import time
from collections.abc import Hashable, Mapping, Sequence
from contextlib import closing
from functools import cache

from surefoot.core.model.changes import Effects
from surefoot.core.model.state import State
from surefoot.errors import SurefootError
from surefoot.ledger.tables.webhooks import DeliveryRow
from surefoot.server.auth.secrets import Vault
from surefoot.server.automation.sender import Failure, Outcome, Sender, add_to_history
from surefoot.server.batches.admission import check_webhook_host
from surefoot.server.commit_queue import CommitQueue
from surefoot.server.daemon_threads import in_daemon_thread
from surefoot.server.read_view import ReadView
from surefoot.server.transaction import Transaction
from surefoot.spec import webhooks
from surefoot.spec.units import format_seconds
from surefoot.spec.webhooks import WebhookUrl
from surefoot.transport.servers import describe_network_error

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

    def send() -> int:
        with closing(exchange):
            exchange.send("POST", place.target, sent, [body])
            return exchange.status

    try:
        async with asyncio.timeout(_REPLY_SECONDS):
            return await in_daemon_thread(send)
    except (TimeoutError, asyncio.CancelledError):
        exchange.abort()
        raise


class Webhooks(Sender[DeliveryRow]):
    """Sends the pending webhooks in the ledger."""

    def __init__(
        self, view: ReadView, commits: CommitQueue, vault: Vault, hosts: Sequence[str]
    ) -> None:
        super().__init__(commits)
        self._view = view
        self._vault = vault
        self._hosts = hosts
        self._connections = asyncio.Semaphore(_AT_ONCE)

    def on_committed(self, effects: Effects, _state: State) -> None:
        if any(batch.has_webhook for batch in effects.newly_ended_batches):
            self._wake.set()

    def _pending(self) -> Mapping[Hashable, DeliveryRow]:
        return {(row.batch, row.sequence): row for row in self._view.ledger.webhooks.pending()}

    def _turn(self, message: DeliveryRow) -> asyncio.Semaphore:
        return self._connections

    def _count_try(self, message: DeliveryRow, tx: Transaction) -> None:
        tx.ledger.webhooks.count_try(message)

    def _record(self, message: DeliveryRow, outcome: Outcome, tx: Transaction) -> None:
        if outcome.pause_seconds is None:
            tx.ledger.webhooks.delete(message)
        event = "webhook_failed" if outcome.failure else "webhook_sent"
        origin = webhooks.parse_url(message.webhook).origin
        add_to_history(tx, message.batch, event, outcome.in_words(origin))

    async def _send(self, message: DeliveryRow) -> Failure | None:
        cause = await self._post_signed(message)
        return Failure(cause) if cause else None

    async def _post_signed(self, row: DeliveryRow) -> str | None:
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
