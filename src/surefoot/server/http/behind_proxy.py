"""Make up for what a reverse proxy changes in a request. Nothing here gives a caller any right."""

import secrets

from starlette.datastructures import Headers, MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from surefoot.protocol.views import END_MARK_HEADER


def behind_proxy(application: ASGIApp) -> ASGIApp:
    async def outer(scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "http":
            headers = Headers(scope=scope)
            # Any caller may claim this, because it only makes the caller's own cookies and
            # redirects require TLS.
            if headers.get("x-forwarded-proto", "").startswith("https"):
                scope = {**scope, "scheme": "https"}
            is_own_client = headers.get("user-agent", "").startswith("surefoot/")
            if is_own_client and scope["http_version"] == "1.0":
                send = _with_end_mark(send)
        await application(scope, receive, send)

    return outer


def _with_end_mark(send: Send) -> Send:
    """Add a random mark to the end of a streamed reply, and announce that mark in a header.

    By default, nginx uses HTTP/1.0 to reach the server, where a streamed reply ends when its
    connection closes. If the server died in the middle, nginx would pass on half a list of jobs or
    half a backup as a complete reply.
    """
    mark = ""

    async def marked(message: Message) -> None:
        nonlocal mark
        if message["type"] == "http.response.start":
            headers = MutableHeaders(scope=message)
            if "content-length" not in headers:
                headers[END_MARK_HEADER] = mark = secrets.token_hex(16)
        elif mark and not message.get("more_body"):
            message = {**message, "body": bytes(message.get("body", b"")) + mark.encode()}
        await send(message)

    return marked
