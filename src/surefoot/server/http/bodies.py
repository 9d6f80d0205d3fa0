"""Read request bodies and queries, and encode replies, for all routes."""

import io
from collections.abc import Iterator
from contextvars import ContextVar
from functools import partial
from tempfile import SpooledTemporaryFile
from typing import IO, TypeVar
from urllib.parse import quote

import msgspec
from starlette.requests import Request
from starlette.responses import Response, StreamingResponse

from surefoot.errors import BadInput, TooLarge, Unavailable
from surefoot.home import Home
from surefoot.protocol import codec
from surefoot.protocol.release_0_1 import downgraded
from surefoot.spec.limits import MAX_REQUEST_BYTES
from surefoot.spec.units import format_bytes

T = TypeVar("T")
_LONGEST_FILE_NAME = 200
_IN_MEMORY_BYTES = 1 << 20
caller_is_release_0_1 = ContextVar("caller_is_release_0_1", default=False)


def encode_reply(message: object) -> bytes:
    return codec.encode(downgraded(message) if caller_is_release_0_1.get() else message)


def as_json(message: object, status_code: int = 200) -> Response:
    return Response(encode_reply(message), status_code, media_type="application/json")


def streamed(file: IO[bytes], media_type: str) -> Response:
    """Stream a file as the response, then close the file."""

    def blocks() -> Iterator[bytes]:
        with file:
            yield from iter(partial(file.read, 1 << 18), b"")

    return StreamingResponse(blocks(), media_type=media_type)


def as_attachment(name: str) -> dict[str, str]:
    """Return the header that makes a browser save a reply as a file with this name."""
    written = quote(name[-_LONGEST_FILE_NAME:], safe="", errors="replace")
    return {"Content-Disposition": f"attachment; filename*=UTF-8''{written}"}


def query_of(request: Request, kind: type[T]) -> T:
    try:
        return msgspec.convert(dict(request.query_params), kind, strict=False)
    except msgspec.ValidationError as error:
        raise BadInput(f"the query is not valid: {error}") from None


async def read_body(request: Request, limit: int, to: IO[bytes]) -> None:
    too_large = TooLarge(f"the request is larger than the limit of {format_bytes(limit)}.")
    if int(request.headers.get("content-length") or 0) > limit:
        raise too_large
    try:
        async for chunk in request.stream():
            if to.tell() + len(chunk) > limit:
                raise too_large
            to.write(chunk)
        to.seek(0)
    except OSError as error:
        raise Unavailable(
            f"the server cannot write the request to a temporary file: {error.strerror}."
        ) from None


def decode(data: bytes, kind: type[T], place: str) -> T:
    try:
        return codec.decode(data, kind)
    except msgspec.DecodeError as error:
        raise BadInput(f"{place} is not valid: {error}") from None


def where_of(request: Request) -> list[str]:
    return decode(request.query_params.get("where", "[]").encode(), list[str], "where")


def scratch(home: Home) -> "SpooledTemporaryFile[bytes]":
    return SpooledTemporaryFile(_IN_MEMORY_BYTES, dir=home.path)


async def body_of(request: Request, kind: type[T]) -> T:
    body = io.BytesIO()
    await read_body(request, MAX_REQUEST_BYTES, body)
    return decode(body.getvalue() or b"{}", kind, "the request")
