"""Check each request and add headers to each reply, so that no other site can use a session."""

import ipaddress
import socket
from collections.abc import Collection
from urllib.parse import urlsplit

from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from surefoot.spec.config import Config, split_listen
from surefoot.spec.text import quoted

_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
        "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Referrer-Policy": "same-origin",  # With no-referrer, a form's Origin would be null.
    "Cache-Control": "no-store",
}


def own_names(config: Config) -> set[str]:
    names = {"localhost", socket.gethostname(), *config.dashboard_hosts}
    names |= {split_listen(config.listen)[0]} if config.listen else set()
    if config.oidc and config.oidc.redirect_uri:
        names.add(urlsplit(config.oidc.redirect_uri).hostname or "")
    return {name.lower() for name in names}


def _is_own(host: str, names: Collection[str]) -> bool:
    """Return whether a Host header names this server, as a defence against DNS rebinding.

    An attacker can point a domain name at this server, but cannot do that with an IP address.
    """
    try:
        name = urlsplit(f"//{host}").hostname or ""
        return name in names or bool(ipaddress.ip_address(name))
    except ValueError:
        return False


def _refusal(scope: Scope, names: Collection[str]) -> str | None:
    headers = Headers(scope=scope)
    if not _is_own(host := headers.get("host", ""), names):
        return (
            f"This server does not accept requests for the host name {quoted(host)}. An admin can "
            "add that name to dashboard_hosts in the server's config.yaml."
        )
    if scope["method"] not in ("GET", "HEAD") and not _is_same_origin(headers, names):
        return (
            "That form did not come from this dashboard, so nothing was done. If the dashboard is "
            "behind a proxy, the proxy must pass on the Host header with its port, and the host "
            "name must be in dashboard_hosts."
        )
    return None


def _is_same_origin(headers: Headers, names: Collection[str]) -> bool:
    scheme, _, host = headers.get("origin", "").partition("://")
    if scheme not in ("http", "https"):
        return False
    # A proxy may have changed the Host header. The browser's own verdict then decides, which a page
    # cannot forge.
    is_vouched_for = headers.get("sec-fetch-site") == "same-origin" and _is_own(host, names)
    return host == headers["host"] or is_vouched_for


def guarded(inner: ASGIApp, names: Collection[str]) -> ASGIApp:
    async def outer(scope: Scope, receive: Receive, send: Send) -> None:
        async def with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                for name, value in _HEADERS.items():
                    headers.setdefault(name, value)
            await send(message)

        if scope["type"] == "http":
            refusal = _refusal(scope, names)
            answer = PlainTextResponse(refusal, 403) if refusal else inner
            await answer(scope, receive, with_headers)

    return outer
