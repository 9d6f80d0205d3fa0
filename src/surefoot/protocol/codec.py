"""JSON for typed messages, keeping bytes that are not UTF-8 as lone surrogates (`\\udcff`).

msgspec refuses those, so the standard library takes over for the rare message that has one.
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
    """Raise `msgspec.DecodeError` for anything but a valid message."""
    try:
        if not _LONE_SURROGATE.search(data):
            message: T = _decoder(kind).decode(data)
            return message
        import json

        return msgspec.convert(json.loads(data), kind)
    except (ValueError, RecursionError) as error:
        raise msgspec.DecodeError(str(error)) from None
