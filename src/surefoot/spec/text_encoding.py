"""Decode a user's text file. Sheets, lists and YAML files all use this module."""

import math
import re
from collections.abc import Collection
from typing import NamedTuple

from surefoot.errors import BadInput

UNICODE = ("ascii", "utf_8", "utf_16", "utf_32")
"""The encodings that need no guess. UTF-16 and UTF-32 match only with a byte order mark."""
GUESSED = ("cp1252", "utf_16_le", "utf_16_be")

# A lower rank is better. charset_normalizer prefers results that look like a natural language, and
# a short list of names or paths does not. It would read some valid UTF-8 as Chinese in UTF-16. So
# its preference only breaks ties between encodings that have the same rank here.
_RANK = {**dict.fromkeys(UNICODE, 0), "cp1252": 1, "utf_16_le": 2, "utf_16_be": 2}

_COMPRESSED_STARTS = {
    "gzip": rb"\x1f\x8b\x08",
    "bzip2": rb"BZh[1-9]1AY&SY",
    "xz": rb"\xfd7zXZ\x00",
    "zstd": rb"\x28\xb5\x2f\xfd",
}


class Decoded(NamedTuple):
    """The text of a file, and the encoding that was used to read it."""

    text: str
    encoding: str


def refuse_compressed(data: bytes, origin: str) -> None:
    """Reject a compressed file, so that it is not mistaken for text in an unusual encoding."""
    for program, start in _COMPRESSED_STARTS.items():
        if re.match(start, data):
            raise BadInput(
                f"{origin} is {program}-compressed. Decompress it first, with {program} -d."
            )


def decode(data: bytes, encodings: Collection[str] = UNICODE) -> Decoded | None:
    """Decode `data` and drop any byte order mark. Return None if none of the encodings fits."""
    # Imported late to start faster, because most commands read no file.
    from charset_normalizer import from_bytes

    matches = from_bytes(
        data, cp_isolation=list(encodings), threshold=math.inf, preemptive_behaviour=False
    )
    for match in sorted(matches, key=lambda match: _RANK[match.encoding]):
        # NUL is valid in every encoding, but real text does not start with it.
        if "\0" not in str(match)[:2]:
            return Decoded(str(match), match.encoding)
    return None
