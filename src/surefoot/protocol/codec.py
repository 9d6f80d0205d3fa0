"""Encode and decode typed messages as JSON.

Bytes that are not UTF-8 are kept as lone surrogates (`\\udcff`). msgspec refuses lone surrogates,
so the standard library handles the rare message that has any.
"""

import re
from functools import cache
from typing import Any, TypeVar

import msgspec

T = TypeVar("T")
_LONE_SURROGATE = re.compile(rb"\\u[dD][c-fC-F]")
_decoder: Any = cache(msgspec.json.Decoder)


def encode(message: object) -> bytes:
    try:
        return msgspec.json.encode(message)
    except UnicodeEncodeError:
        import json

        return json.dumps(msgspec.to_builtins(message), separators=(",", ":")).encode()


def decode(data: bytes, kind: type[T]) -> T:
    """Decode a message of type `kind`. Raise `msgspec.DecodeError` if the data is not valid."""
    try:
        if not _LONE_SURROGATE.search(data):
            message: T = _decoder(kind).decode(data)
            return message
        import json

        return msgspec.convert(json.loads(data), kind)
    except (ValueError, RecursionError) as error:
        raise msgspec.DecodeError(str(error)) from None
