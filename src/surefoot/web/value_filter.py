"""Read what a person types to filter jobs by their values, such as `city=New York year=2020`.

A box on a page is not a shell, so quotes are optional. But pages print values as a shell would
quote them, and whatever a page prints can be pasted.
"""

import re

from surefoot.errors import BadInput
from surefoot.spec.text import from_bytes, quoted, to_bytes

PLAIN_NAME = r"\w[\w.-]*+"
"""A name that needs no quotes. The columns of a sheet may have any name."""
# A phone replaces straight quotes with the curly or angled ones of its owner's language.
_DOUBLE = '"\u201c\u201d\u201e\u00ab\u00bb'
_SINGLE = "'\u2018\u2019\u201a"
_QUOTED_NAME = rf"\$?[{_DOUBLE}{_SINGLE}](?:'\\''|\\'|[^={_DOUBLE}{_SINGLE}])++"
_SEPARATOR = rf"[,;]?(?<!\s)\s++(?=(?:{PLAIN_NAME}\s*+|{_QUOTED_NAME})=)"
_END = rf"(?:{_SEPARATOR}|\Z)"
_NAME = rf"(?!\$?[{_DOUBLE}{_SINGLE}])([^=]*[^=\s])"
_START = re.compile(rf"{_NAME}(?:\s+=\s*|=(?!{_SEPARATOR})\s*|=)")
_ESCAPED = re.compile(rf"\$'((?:[^'\\]|\\.)*)'{_END}", re.DOTALL)
_IN_SHELL_QUOTES = re.compile(rf"'((?:[^']|'\\'')*)'{_END}")
_IN_OTHER_QUOTES = re.compile(
    rf"(?:[{_DOUBLE}](.*?)[{_DOUBLE}]|[{_SINGLE}](.*?)[{_SINGLE}]){_END}", re.DOTALL
)
_BARE = re.compile(rf"(.*?){_END}", re.DOTALL)
_ESCAPES = {b"n": b"\n", b"t": b"\t", b"r": b"\r"}
_LONGEST_FILTER, _MOST_CONDITIONS = 20_000, 200


def parse_filter(text: str) -> list[str]:
    """Split `text` into the conditions that the API's `where` takes, each like `name=value`.

    A value without quotes runs up to the next `name=`. Raise `BadInput` if `text` does not start
    with a name and `=`.
    """
    if len(text) > _LONGEST_FILTER:
        raise BadInput(f"the filter is longer than the limit of {_LONGEST_FILTER:,} characters.")
    conditions, rest = [], text.strip()
    while rest:
        if start := _START.match(rest):
            name = start[1]
            value, rest = _take_text(rest[start.end() :])
        else:
            whole, following = _take_text(rest)
            name, equals, value = whole.partition("=")
            if not name or not equals:
                raise BadInput(
                    f"{quoted(rest)} is not a filter. Write a name, = and a value, such as "
                    "i=1-5 or city=New York."
                )
            name, rest = name.strip(), following
        conditions.append(f"{name}={value}")
        if len(conditions) > _MOST_CONDITIONS:
            raise BadInput(f"the filter has more than the limit of {_MOST_CONDITIONS} conditions.")
    return conditions


def _take_text(text: str) -> tuple[str, str]:
    """Return the text up to the next condition, without its quotes, and the text after that."""
    if found := _ESCAPED.match(text):
        value = from_bytes(re.sub(rb"\\(x[0-9a-f]{2}|.)", _unescaped, to_bytes(found[1])))
    elif found := _IN_SHELL_QUOTES.match(text):
        value = found[1].replace("'\\''", "'")
    elif found := _IN_OTHER_QUOTES.match(text):
        value = found[1] or found[2] or ""
    else:
        found = _BARE.match(text)
        assert found
        value = found[1]
    return value, text[found.end() :]


def _unescaped(escape: re.Match[bytes]) -> bytes:
    code = escape[1]
    return bytes.fromhex(code[1:].decode()) if len(code) == 3 else _ESCAPES.get(code, code)
