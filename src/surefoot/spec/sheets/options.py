"""The keys that tell Surefoot how to read a sheet, so that it does not have to guess."""

from collections.abc import Mapping

import msgspec

from surefoot.errors import BadInput
from surefoot.spec.text import quoted

SHEET_KEYS = ("header", "delimiter", "encoding", "section", "comment")
_DELIMITER_NAMES = {
    "tab": "\t",
    "\\t": "\t",
    "space": " ",
    "comma": ",",
    "semicolon": ";",
    "pipe": "|",
}


class SheetOptions(msgspec.Struct, frozen=True):
    """The user's choices for reading a sheet. Most options that are not set are inferred."""

    has_header: bool = True
    header_row: int | None = None
    delimiter: str | None = None
    encoding: str | None = None
    has_sections: bool = True
    section: str | None = None
    comment: str | None = "#"
    """The prefix that starts a comment, or None if the sheet has no comments."""
    is_comment_stated: bool = False


def parse_options(written: Mapping[str, str]) -> SheetOptions:
    """Parse the values of `SHEET_KEYS`. An empty value, as a parameter may give, means unset."""
    header, delimiter, encoding, section, comment = (written.get(key) or None for key in SHEET_KEYS)
    return SheetOptions(
        has_header=not _is_none(header),
        header_row=_row_number(header) if header and not _is_none(header) else None,
        delimiter=delimiter and _delimiter(delimiter),
        encoding=encoding and _encoding(encoding),
        has_sections=not _is_none(section),
        section=None if _is_none(section) else section,
        comment=None if _is_none(comment) else _comment(comment or "#"),
        is_comment_stated=comment is not None,
    )


def how_to_set(key: str, value: object) -> str:
    """Show how to set a key both in a workflow and as a flag, for use in a message."""
    flag_value = "'#'" if value == '"#"' else value
    return f"{key}: {value} (--{key} {flag_value})"


def _is_none(text: str | None) -> bool:
    return text is not None and text.lower() in ("none", "false")


def _row_number(text: str) -> int:
    if not (text.isascii() and text.isdigit() and len(text) < 12 and int(text) > 0):
        raise BadInput(
            f"header must be none, or the number of a row counted from 1, not {quoted(text)}."
        )
    return int(text)


def _delimiter(text: str) -> str:
    character = _DELIMITER_NAMES.get(text.lower(), text)
    if len(character) != 1 or character in '"\r\n':
        raise BadInput(
            "delimiter must be tab, space, or one character that is not a double quote or a line "
            f"break. The value given is {quoted(text)}."
        )
    return character


def _encoding(name: str) -> str:
    try:
        "".encode(name)
    except (LookupError, ValueError):
        raise BadInput(
            f"the encoding {quoted(name)} is not known. Examples of known encodings are utf-8, "
            "utf-16, cp1251, cp1252, shift_jis and gb18030."
        ) from None
    return name


def _comment(text: str) -> str:
    if text.split() != [text] or '"' in text or text.lower() == "true":
        raise BadInput(
            'comment must be none, or the mark that starts a comment, such as "#". The value given '
            f"is {quoted(text)}."
        )
    return text
