"""Read and write `http` and `https` URLs. Every failure is an `OSError` that gives the cause.

A download follows redirects and is retried with backoff. An upload is sent only once.
"""

import os
import ssl
import string
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from typing import IO
from urllib.parse import SplitResult, quote, unquote, urljoin, urlsplit

from surefoot.storage.backends import http_backoff
from surefoot.storage.http_client import NetworkExchange
from surefoot.storage.interface import Storage, StorageEntry
from surefoot.storage.local.digests import BLOCK_BYTES

_TIMEOUT_SECONDS = 30.0
_PORTS = {"http": 80, "https": 443}
_REDIRECTS = (301, 302, 303, 307, 308)
_MAX_REDIRECTS = 10


class _NotFound(OSError):
    """The server replied that the URL does not exist."""


class HttpStorage(Storage):
    """Download `http` and `https` URLs with GET, and upload to them with PUT."""

    has_directories = False
    download_tries = 3

    def stat(self, url: str) -> StorageEntry | None:
        try:
            with self._get(url) as reply:
                # A weak ETag does not guarantee identical bytes, so it is not used as a version.
                etag = reply.headers.get("etag", "W/")
                size = reply.headers.get("content-length", "")
                has_size = size.isdecimal() and "transfer-encoding" not in reply.headers
                if etag.startswith("W/") or not has_size:
                    return StorageEntry(url)
                return StorageEntry(url, int(size), etag)
        except _NotFound:
            return None

    def read(self, file: StorageEntry) -> Iterator[bytes]:
        with self._get(file.url) as reply:
            if file.version and reply.headers.get("etag") != file.version:
                raise FileExistsError
            yield from reply.blocks()

    def write(self, url: str, data: IO[bytes], size_bytes: int) -> None:
        headers = {"Content-Length": str(size_bytes), "Content-Type": "application/octet-stream"}
        blocks = iter(partial(data.read, BLOCK_BYTES), b"")
        with self._request("PUT", _escaped(url), headers, blocks) as reply:
            _check_status(reply)
            if not reply.was_sent_whole:
                raise ConnectionError("the server closed the connection during the upload")

    @contextmanager
    def _get(self, url: str) -> Iterator[NetworkExchange]:
        url = _escaped(url)
        for _ in range(_MAX_REDIRECTS + 1):
            with self._get_with_retries(url) as reply:
                location = reply.headers.get("location")
                if reply.status not in _REDIRECTS or not location:
                    _check_status(reply)
                    yield reply
                    return
            # Headers are decoded as Latin-1, so this escapes the bytes that the server sent.
            url = urljoin(url, quote(location, string.punctuation, encoding="latin-1"))
            if (scheme := urlsplit(url).scheme) not in _PORTS:
                raise OSError(f"the server redirected to a {scheme}: URL, which is not allowed")
        raise OSError(f"the server redirected more than {_MAX_REDIRECTS} times")

    @contextmanager
    def _get_with_retries(self, url: str) -> Iterator[NetworkExchange]:
        backoff = http_backoff.Backoff(*_host_and_port(urlsplit(url)))
        while True:
            with backoff.turn(), ExitStack() as opened:
                try:
                    reply = opened.enter_context(self._request("GET", url, {}, None))
                except OSError as error:
                    if not http_backoff.is_temporary(error):
                        raise
                    backoff.on_failure(error.strerror or str(error))
                    continue
                if reply.status not in http_backoff.TEMPORARY_STATUSES:
                    backoff.on_answer()
                    yield reply
                    return
                asked = http_backoff.retry_after_seconds(reply.headers.get("retry-after", ""))
                backoff.on_failure(_status_in_words(reply), reply.status, asked)

    @contextmanager
    def _request(
        self, method: str, url: str, headers: Mapping[str, str], body: Iterable[bytes] | None
    ) -> Iterator[NetworkExchange]:
        parts, whole = urlsplit(url), url.partition("#")[0]
        target = (parts.path or "/") + (f"?{parts.query}" if "?" in whole else "")
        headers = {"User-Agent": "surefoot", "Connection": "close", **headers}
        tls = None
        if parts.scheme == "https":
            trusted = self._variables.get("SSL_CERT_FILE", "")
            tls = ssl.create_default_context(cafile=trusted if os.path.isfile(trusted) else None)
        with closing(NetworkExchange.to(*_host_and_port(parts), tls, _TIMEOUT_SECONDS)) as exchange:
            exchange.send(method, target, headers, body)
            yield exchange


def _escaped(url: str) -> str:
    return quote(url, safe="%/:?&=@+,;$!*'()#[]~")


def _check_status(reply: NetworkExchange) -> None:
    if not 200 <= reply.status < 300:
        kind = _NotFound if reply.status in (404, 410) else OSError
        raise kind(_status_in_words(reply))


def _status_in_words(reply: NetworkExchange) -> str:
    # Without TLS, the proxy's own replies cannot be told from the server's.
    sender = f"the server, or {reply.proxy}," if reply.is_forwarded else "the server"
    return f"{sender} replied {reply.status} {reply.reason}"


def _host_and_port(url: SplitResult) -> tuple[str, int]:
    if not url.hostname:
        raise ValueError("the URL has no host")
    return unquote(url.hostname), url.port or _PORTS.get(url.scheme, 80)
