"""Explain a reply that came from a reverse proxy or another web server, and not from Surefoot."""

from collections.abc import Mapping

from surefoot.spec.text import printable, shortened
from surefoot.storage.proxies import ProxyError

_CAUSES = {
    400: "The port may expect https://",
    404: "It has no route for this host name. Check the address, and server_name in nginx",
    413: "The request is over its size limit. In nginx, set client_max_body_size 0",
    414: "The URL is over its length limit. In nginx, raise large_client_header_buffers",
    429: "It is limiting the rate of requests",
    502: "It cannot reach the Surefoot server, which may be stopped",
    503: "It is overloaded, or the Surefoot server is stopped",
    504: "It stopped waiting for the Surefoot server. In nginx, raise proxy_read_timeout",
}
_SERVER_IS_AWAY = (429, 502, 503, 504)


def foreign_reply(status: int, headers: Mapping[str, str]) -> ProxyError:
    """Describe a reply by its status and its headers, whose names must be in lower case."""
    # Surefoot sends no Server header, so this one names the proxy.
    sender = printable(shortened(headers.get("server", ""), 40)) or "a proxy or another server"
    if 300 <= status < 400:
        # A query may hold the secrets of a sign-in page.
        place = printable(shortened(headers.get("location", "").partition("?")[0], 200))
        cause = f"It redirects to {place or 'another address'}, and Surefoot follows no redirect"
    elif status in (401, 403):
        cause = "It has its own login or access rules, which must let /v1/ through"
    else:
        cause = _CAUSES.get(status, "Check that the address leads to a Surefoot server")
    is_away = status in _SERVER_IS_AWAY
    return ProxyError(
        f"{sender} answered in place of Surefoot, with HTTP status {status}. {cause}",
        is_temporary=is_away,
        is_proxy_at_fault=not is_away,
    )


def missing_upgrade() -> ProxyError:
    return ProxyError(
        "a proxy does not pass WebSocket connections on to the server. In nginx, set "
        "proxy_http_version 1.1, and pass on the headers Upgrade and Connection"
    )
