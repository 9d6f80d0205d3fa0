"""Choose which requests to refuse while the server is short of file descriptors."""

import time

from starlette.datastructures import QueryParams
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from surefoot.server.http.endpoint import refuse_request
from surefoot.server.http.file_descriptors import (
    STALLED_SECONDS,
    Descriptors,
    DescriptorUse,
    OpenConnection,
)

# These routes answer at once, and an operator needs them to inspect and relieve an overloaded
# server.
_STATUS_ROUTES = (
    "GET /health",
    "GET /metrics",
    "GET /v1/server",
    "GET /v1/batches",
    "GET /v1/status/",
    "GET /v1/why/",
    "GET /v1/nodes",
    "POST /v1/cancel/",
    "POST /v1/server/stop",
)


def _use_of(scope: Scope, is_local: bool) -> DescriptorUse | None:
    """Classify a request. Return None if every accepted connection may make this request."""
    if scope["type"] == "websocket":
        return DescriptorUse.LINK
    is_status = f"{scope['method']} {scope['path']}".startswith(_STATUS_ROUTES)
    if is_status and "wait" not in QueryParams(scope["query_string"]):
        return None
    return DescriptorUse.LOCAL_REQUEST if is_local else DescriptorUse.NETWORK_REQUEST


def within_descriptor_limit(application: ASGIApp, descriptors: Descriptors) -> ASGIApp:
    """Wrap `application` so that it refuses requests when file descriptors are short.

    The wrapper also records when a connection is waiting for its peer, so that stalled connections
    can be closed.
    """

    async def limited(scope: Scope, receive: Receive, send: Send) -> None:
        connection: OpenConnection = scope["state"]["connection"]
        has_more_body = True

        async def receive_from_peer() -> Message:
            nonlocal has_more_body
            # The body has been read, so the application is only listening for a disconnect.
            if not has_more_body:
                return await receive()
            connection.idle_at = time.monotonic() + STALLED_SECONDS
            message = await receive()
            connection.idle_at, has_more_body = None, message.get("more_body", False)
            return message

        async def send_to_peer(message: Message) -> None:
            connection.idle_at = time.monotonic() + STALLED_SECONDS
            await send(message)
            connection.idle_at = None

        connection.idle_at = None
        use = _use_of(scope, connection.is_local)
        try:
            if use and (cause := descriptors.refusal(connection, use)):
                await refuse_request(cause, scope, receive, send)
            elif use is DescriptorUse.LINK:
                # A link has no idle deadline, because the core decides when a silent node is lost.
                await application(scope, receive, send)
            else:
                await application(scope, receive_from_peer, send_to_peer)
        finally:
            connection.idle_at = time.monotonic() + STALLED_SECONDS

    return limited
