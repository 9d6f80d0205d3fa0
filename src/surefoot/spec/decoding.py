"""Turn the bytes of a user's text file into text. Sheets, lists and YAML all come through here."""

import math
import re
from collections.abc import Collection
from typing import NamedTuple

from surefoot.errors import BadInput

UNICODE = ("ascii", "utf_8", "utf_16", "utf_32")
"""These identify themselves: UTF-16 and UTF-32 count only with a byte order mark."""
GUESSED = ("cp1252", "utf_16_le", "utf_16_be")

# Lower is better. The library ranks by how much the result looks like a language, and a short
# list of names or paths looks like none: it would take some valid UTF-8 for Chinese in UTF-16.
# So its ranking decides only between encodings of the same rank here.
_RANK = {**dict.fromkeys(UNICODE, 0), "cp1252": 1, "utf_16_le": 2, "utf_16_be": 2}

_COMPRESSED_STARTS = {
    "gzip": rb"\x1f\x8b\x08",
    "bzip2": rb"BZh[1-9]1AY&SY",
    "xz": rb"\xfd7zXZ\x00",
    "zstd": rb"\x28\xb5\x2f\xfd",
}


class Decoded(NamedTuple):
    text: str
    encoding: str


def refuse_compressed(data: bytes, origin: str) -> None:
    """Say that a file is compressed, before its bytes are taken for text in a strange encoding."""
    for program, start in _COMPRESSED_STARTS.items():
        if re.match(start, data):
            raise BadInput(
                f"{origin} is {program}-compressed. Decompress it first, with {program} -d."
            )


def decode(data: bytes, encodings: Collection[str] = UNICODE) -> Decoded | None:
    """Give the text without its byte order mark, or None if it is in none of the encodings."""
    from charset_normalizer import from_bytes  # Most commands read no file, so they start faster.

    matches = from_bytes(
        data, cp_isolation=list(encodings), threshold=math.inf, preemptive_behaviour=False
    )
    for match in sorted(matches, key=lambda match: _RANK[match.encoding]):
        # Every encoding accepts NUL, but text does not start with it.
        if "\0" not in str(match)[:2]:
            return Decoded(str(match), match.encoding)
    return None
