"""Read and write `http` and `https` URLs. Whatever goes wrong is an `OSError` that says why."""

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

from surefoot.storage.local.digests import BLOCK_BYTES

_TIMEOUT_SECONDS = 30.0


class UrlNotFound(OSError):
    """The server says that there is no such thing."""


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
        kind = UrlNotFound if error.code in (404, 410) else OSError
        raise kind(f"the server said {error.code} {error.reason}") from None
    except URLError as error:
        raise OSError(str(getattr(error.reason, "strerror", None) or error.reason)) from None
    except HTTPException as error:
        raise ConnectionError(str(error)) from None


def version(url: str, variables: Mapping[str, str]) -> tuple[str, int] | None:
    """Give its ETag and size, if the server vouches for both."""
    with _opened(url, variables) as reply:
        etag = reply.headers.get("ETag", "W/")
        return None if etag.startswith("W/") or reply.length is None else (etag, reply.length)


def read(url: str, etag: str | None, variables: Mapping[str, str]) -> Iterator[bytes]:
    with _opened(url, variables) as reply:
        if etag and reply.headers.get("ETag") != etag:
            raise FileExistsError
        while block := reply.read(BLOCK_BYTES):
            yield block
        if reply.length:
            raise ConnectionError(errno.ECONNRESET, "the download was cut short")


def write(url: str, file: IO[bytes], size: int, variables: Mapping[str, str]) -> None:
    with _opened(url, variables, (file, size)):
        pass
