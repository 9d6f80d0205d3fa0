"""Turn the bytes of a user's text file into text. Sheets, lists and YAML all come through here."""

import math
from collections.abc import Collection
from typing import NamedTuple

UNICODE = ("ascii", "utf_8", "utf_16", "utf_32")
"""These identify themselves: UTF-16 and UTF-32 count only with a byte order mark."""
GUESSED = ("cp1252", "utf_16_le", "utf_16_be")

# Lower is better. The library ranks by how much the result looks like a language, and a short
# list of names or paths looks like none: it would take some valid UTF-8 for Chinese in UTF-16.
# So its ranking decides only between encodings of the same rank here.
_RANK = {**dict.fromkeys(UNICODE, 0), "cp1252": 1, "utf_16_le": 2, "utf_16_be": 2}


class Decoded(NamedTuple):
    text: str
    encoding: str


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
