"""Read and write `http` and `https` URLs. Every failure is an `OSError` that gives the cause."""

import errno
import os
import ssl
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from http.client import HTTPException, HTTPResponse
from typing import IO
from urllib.error import HTTPError, URLError
from urllib.parse import quote
from urllib.request import Request, urlopen

from surefoot.storage.interface import Entry, Storage
from surefoot.storage.local.digests import BLOCK_BYTES

_TIMEOUT_SECONDS = 30.0


class _NotFound(OSError):
    """The server replied that the URL does not exist."""


@contextmanager
def _opened(
    url: str, variables: Mapping[str, str], upload: tuple[IO[bytes], int] | None = None
) -> Iterator[HTTPResponse]:
    trusted = variables.get("SSL_CERT_FILE", "")
    context = ssl.create_default_context(cafile=trusted if os.path.isfile(trusted) else None)
    request = Request(quote(url, safe="%/:?&=@+,;$!*'()#[]~"), headers={"User-Agent": "surefoot"})
    if upload:
        request.method, request.data = "PUT", upload[0]
        request.add_header("Content-Length", str(upload[1]))
        request.add_header("Content-Type", "application/octet-stream")
    try:
        with urlopen(request, timeout=_TIMEOUT_SECONDS, context=context) as reply:
            yield reply
    except HTTPError as error:
        kind = _NotFound if error.code in (404, 410) else OSError
        raise kind(f"the server said {error.code} {error.reason}") from None
    except URLError as error:
        raise OSError(str(getattr(error.reason, "strerror", None) or error.reason)) from None
    except HTTPException as error:
        raise ConnectionError(str(error)) from None


class HttpStorage(Storage):
    """Download `http` and `https` URLs with GET, and upload to them with PUT."""

    has_directories = False
    download_tries = 3

    def stat(self, url: str) -> Entry | None:
        try:
            with _opened(url, self._variables) as reply:
                # A weak ETag does not guarantee identical bytes, so it is not used as a version.
                etag = reply.headers.get("ETag", "W/")
                if etag.startswith("W/") or reply.length is None:
                    return Entry(url)
                return Entry(url, reply.length, etag)
        except _NotFound:
            return None

    def read(self, file: Entry) -> Iterator[bytes]:
        with _opened(file.url, self._variables) as reply:
            if file.version and reply.headers.get("ETag") != file.version:
                raise FileExistsError
            while block := reply.read(BLOCK_BYTES):
                yield block
            if reply.length:
                raise ConnectionError(errno.ECONNRESET, "the download was cut short")

    def write(self, url: str, data: IO[bytes], size_bytes: int) -> None:
        with _opened(url, self._variables, (data, size_bytes)):
            pass
