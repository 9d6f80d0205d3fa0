"""Decide whether the script's arguments belong in a digest.

Every call gets `sys.argv`. But if the arguments were in every key, then any new flag would run
every call again. So the arguments count only for code that mentions one of `READER_NAMES`.
"""

import sys

READER_NAMES = frozenset(
    {
        *("argv", "parse_args", "parse_known_args", "docopt", "Fire"),
        *("parse_intermixed_args", "parse_known_intermixed_args"),
    }
)


def encoded() -> bytes:
    words = sys.argv[1:]
    if sys.argv and sys.argv[0].endswith("ipykernel_launcher.py"):
        # A notebook's kernel is given a connection file, which has a new name at each start.
        words = [word for word in words if not word.endswith(".json")]
    return ascii(words).encode()
