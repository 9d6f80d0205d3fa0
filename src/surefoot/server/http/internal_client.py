"""Call the server's API from within the server's process, on behalf of a caller.

The dashboard and the bridges use this, so they can see and do exactly what their caller could with
the CLI.
"""

import asyncio
from collections.abc import Callable, Mapping
from typing import TypeVar
from urllib.parse import urlencode

from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from surefoot.protocol import codec
from surefoot.protocol.views import Refusal
from surefoot.server.caller import Caller

T = TypeVar("T")
Query = Mapping[str, object]


class Refused(Exception):
    """The API answered an internal call with an error. `status` is the HTTP status code."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status

    @property
    def is_bad_request(self) -> bool:
        """Whether a value was wrong, named nothing or asked for too much."""
        return self.status in (400, 404, 413)


class InternalClient:
    """An API client that calls the ASGI application directly, as one authenticated caller."""

    def __init__(self, application: ASGIApp, caller: Caller) -> None:
        self._application = application
        self._caller = caller

    async def get(self, path: str, kind: type[T], /, **query: object) -> T:
        return codec.decode(await self.read(path, **query), kind)

    async def read(self, path: str, /, **query: object) -> bytes:
        return await self._whole("GET", path, query, b"")

    async def post(
        self, path: str, kind: type[T], body: object = None, key: str = "", **query: object
    ) -> T:
        sent = b"" if body is None else codec.encode(body)
        return codec.decode(await self._whole("POST", path, query, sent, key), kind)

    async def _whole(
        self, method: str, path: str, query: Query, body: bytes, key: str = ""
    ) -> bytes:
        pieces, unsent = [], [{"type": "http.request", "body": body}]

        async def receive() -> Message:
            return unsent.pop() if unsent else await asyncio.Future[Message]()

        async def send(message: Message) -> None:
            pieces.append(message.get("body", b""))

        await self.call(method, path, query, receive, send, key)
        return b"".join(pieces)

    async def call(
        self, method: str, path: str, query: Query, receive: Receive, send: Send, key: str = ""
    ) -> None:
        """Call the API, and pass a successful reply to `send`. Raise `Refused` for any other."""
        given = {name: value for name, value in query.items() if value not in (None, "")}
        scope = {
            "type": "http",
            "method": method,
            "path": f"/v1/{path}",
            "query_string": urlencode(given).encode(),
            "headers": [(b"idempotency-key", key.encode("ascii", "replace"))] if key else [],
            "caller": self._caller,
        }
        status, refusal = 503, []

        async def filter_event(message: Message) -> None:
            nonlocal status
            if (status := message.get("status", status)) == 200:
                await send(message)
            else:
                refusal.append(message.get("body", b""))

        await self._application(scope, receive, filter_event)
        if status != 200:
            said = codec.decode(b"".join(refusal), Refusal).error if any(refusal) else "no answer."
            raise Refused(status, said)


class Relayed(Response):
    """A response that streams an API reply of any length, with different headers.

    If the API names the file that it sends, that name is kept. `on_refusal` may answer a refusal
    with another response.
    """

    def __init__(
        self,
        api: InternalClient,
        path: str,
        headers: Mapping[str, str],
        query: Query | None = None,
        on_refusal: Callable[[Refused], Response] | None = None,
    ) -> None:
        super().__init__(headers=headers)
        del self.headers["content-length"]
        self._api = api
        self._path = path
        self._query = query or {}
        self._on_refusal = on_refusal

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def relay(message: Message) -> None:
            if "status" in message:
                named = [each for each in message["headers"] if each[0] == b"content-disposition"]
                message = {**message, "headers": self.raw_headers + named}
            await send(message)

        try:
            await self._api.call("GET", self._path, self._query, receive, relay)
        except Refused as refusal:
            if self._on_refusal is None:
                raise
            await self._on_refusal(refusal)(scope, receive, send)
