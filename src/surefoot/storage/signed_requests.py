"""Send a request to a signed URL. No error that is raised here contains the URL."""

import errno
import re
import ssl
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing, contextmanager
from functools import cache
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

from surefoot.protocol.direct_transfers import SignedRequest

if TYPE_CHECKING:
    from surefoot.storage.http_client import NetworkExchange

_CONNECT_SECONDS = 5.0
_SILENT_SECONDS = 60.0
_PASSING_STATUSES = (408, 429, 500, 502, 503, 504)
_tls = cache(ssl.create_default_context)


class RequestRefused(OSError):
    """The bucket refused a request, and would refuse it again."""

    def __init__(self, status: int, cause: str) -> None:
        super().__init__(errno.EACCES, cause)
        self.status = status


@contextmanager
def reply_to(
    method: str,
    request: SignedRequest,
    headers: Mapping[str, str] = {},
    body: Iterable[bytes] | None = None,
) -> Iterator["NetworkExchange"]:
    """Yield the bucket's reply if it reports success, and otherwise raise an `OSError`."""
    from surefoot.storage.http_client import NetworkExchange  # It is slow to import.

    url = urlsplit(request.url)
    is_tls = url.scheme == "https"
    exchange = NetworkExchange.to(
        url.hostname or "",
        url.port or (443 if is_tls else 80),
        _tls() if is_tls else None,
        _SILENT_SECONDS,
        connect_seconds=_CONNECT_SECONDS,
    )
    with closing(exchange):
        sent = {"User-Agent": "surefoot", "Connection": "close", **request.headers, **headers}
        exchange.send(method, f"{url.path}?{url.query}", sent, body)
        if not 200 <= exchange.status < 300:
            raise _failure(exchange)
        if not exchange.was_sent_whole:
            raise ConnectionResetError(errno.ECONNRESET, "it closed the connection early")
        yield exchange


def host_of(request: SignedRequest) -> str:
    return urlsplit(request.url).netloc


def _failure(exchange: "NetworkExchange") -> OSError:
    # Only the code is used, because the rest of the reply may quote the signature.
    code = re.search(rb"<Code>(\w+)</Code>", next(exchange.blocks(), b""))
    name = code[1].decode() if code else ""
    cause = f"it replied {exchange.status} {name}".strip()
    # S3 reports a connection that was idle for too long with status 400.
    if exchange.status in _PASSING_STATUSES or name == "RequestTimeout":
        return ConnectionError(errno.ECONNABORTED, cause)
    return RequestRefused(exchange.status, cause)
