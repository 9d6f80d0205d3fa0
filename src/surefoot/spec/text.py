"""Convert users' text to and from bytes without loss, and format it for messages.

Text is always UTF-8, whatever the locale. A byte that is not valid UTF-8 is kept in a `str` as a
lone surrogate.
"""

import os
import re
from collections.abc import Iterable

WORD_RULE = "one word of letters, digits and underscores that does not start with a digit"
"""How messages describe a name that can be used as a placeholder."""
_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
_PLAIN_WORD = re.compile(r"[\w@%+=:,./{}-]+")


def to_bytes(text: str) -> bytes:
    return text.encode("utf-8", "surrogateescape")


def from_bytes(data: bytes) -> str:
    return data.decode("utf-8", "surrogateescape")


def from_system(text: str) -> str:
    """Convert an argument, path or variable from the locale's encoding."""
    return from_bytes(os.fsencode(text))


def printable(text: str) -> str:
    """Escape the characters that could move a terminal's cursor or fail to encode."""
    return _CONTROL.sub(_escape, text)


def _escape(match: re.Match[str]) -> str:
    character = match[0]
    if named := {"\n": r"\n", "\t": r"\t", "\r": r"\r"}.get(character):
        return named
    raw = "\udc80" <= character <= "\udcff"
    data = character.encode("utf-8", "surrogateescape" if raw else "surrogatepass")
    return "".join(f"\\x{byte:02x}" for byte in data)


def quoted(text: str, width: int = 80) -> str:
    """Quote, escape and shorten a value for use in a message."""
    return f'"{shortened(printable(text), width)}"'


def shortened(text: str, width: int) -> str:
    return text if len(text) <= width else text[: width - 3] + "..."


def shell_word(text: str) -> str:
    """Quote one word as a person would type it in bash, on one line."""
    if _PLAIN_WORD.fullmatch(text) and not re.search(r"\{.*(,|\.\.).*\}", text):
        return text
    return in_shell_quotes(text)


def in_shell_quotes(text: str) -> str:
    if _CONTROL.search(text):
        return "$'" + printable(text.replace("\\", "\\\\").replace("'", "\\'")) + "'"
    return "'" + text.replace("'", "'\\''") + "'"


def counted(number: int, noun: str) -> str:
    plural = (
        f"{noun[:-1]}ies"
        if noun.endswith("ry")
        else noun + ("e" if noun.endswith("ch") else "") + "s"
    )
    return f"{number:,} {noun if number == 1 else plural}"


def near_miss(word: str, known: Iterable[str]) -> str | None:
    """Return the known name for which `word` looks like a typo, or None."""
    for name in known:
        allowed = 0 if len(name) < 3 else 1 if len(name) < 8 else 2
        if _within_edits(word.casefold(), name.casefold(), allowed):
            return name
    return None


def _within_edits(left: str, right: str, edits: int) -> bool:
    if abs(len(left) - len(right)) > edits:
        return False
    while left and left[0] == right[:1]:
        left, right = left[1:], right[1:]
    if left == right:
        return True
    if edits == 0:
        return False
    rests = [(left[1:], right), (left, right[1:]), (left[1:], right[1:])]
    if left[:2] == right[:2][::-1]:
        rests.append((left[2:], right[2:]))
    return any(_within_edits(one, other, edits - 1) for one, other in rests)


def suggestion(word: str, known: Iterable[str]) -> str:
    """Return a sentence that suggests the closest known name, or else lists the known names."""
    from difflib import get_close_matches

    names = list(known)
    if likely := near_miss(word, names) or next(
        iter(get_close_matches(word, names, 1, 0.75)), None
    ):
        return f"Did you mean {quoted(likely)}?"
    if not names:
        return "There are none."
    return f"The choices are: {shortened(', '.join(map(printable, names)), 300)}."
