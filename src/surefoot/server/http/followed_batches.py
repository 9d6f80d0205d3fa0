"""Refuse a request when the batch that its client has been following is no longer in the ledger.

The check comes before every route, so that none can report on another batch with the same number,
or cancel it.
"""

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Receive, Scope, Send

from surefoot.errors import NotFound, SurefootError
from surefoot.ledger.reader import LedgerReader
from surefoot.protocol import batch_identity
from surefoot.server.http.endpoint import refuse_request


def check_followed_batches(application: ASGIApp, ledger: LedgerReader) -> ASGIApp:
    async def checked(scope: Scope, receive: Receive, send: Send) -> None:
        if value := Headers(scope=scope).get(batch_identity.HEADER):
            try:
                _check(ledger, batch_identity.parse_header(value))
            except SurefootError as error:
                await refuse_request(error, scope, receive, send)
                return
        await application(scope, receive, send)

    return checked


def _check(ledger: LedgerReader, expected: dict[int, float]) -> None:
    for batch, submitted_at in expected.items():
        row = ledger.batches.get(batch)
        # Both cases get the same message, so that the caller learns nothing about other people's
        # batches.
        if row is None or row.submitted_at != submitted_at:
            raise NotFound(
                f"the batch {batch} that was being followed is gone: the ledger was "
                "restored or replaced, or gc removed the batch. Its result is unknown, and its "
                "number may now belong to another batch. Next: surefoot status"
            )
