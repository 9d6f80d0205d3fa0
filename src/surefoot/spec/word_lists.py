"""Keep a list of values in one text, in the form in which a shell would take it.

An item's values are all texts, so this is how a list parameter or a grouped column is stored.
"""

import re
from collections.abc import Iterable

from surefoot.errors import BadInput
from surefoot.spec.text import quoted

_QUOTING = re.compile(r"['\"\\]")
_WORD = re.compile(r"[^ \t\r\n]+")


def joined(words: Iterable[str]) -> str:
    import shlex  # Most commands have no lists.

    return shlex.join(words)


def split(text: str) -> list[str]:
    """Split text at spaces, except inside quotes. Nothing in the text is expanded or run."""
    if not _QUOTING.search(text):
        return _WORD.findall(text)
    import shlex

    try:
        return shlex.split(text)
    except ValueError as error:
        cause = str(error).lower()
        raise BadInput(f"{quoted(text)} cannot be split into words: it has {cause}.") from None


def split_at_commas(text: str) -> list[str]:
    r"""Split a list as it is typed on the command line, where `\,` is a comma inside a value."""
    return [each.replace("\\,", ",") for each in re.split(r"(?<!\\),", text)] if text else []


def joined_with_commas(words: Iterable[str]) -> str:
    return ",".join(word.replace(",", "\\,") for word in words)
