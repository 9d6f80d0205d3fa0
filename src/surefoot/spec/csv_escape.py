"""Write CSV so that a spreadsheet does not interpret text as a formula or a number."""

import csv
import re
from collections.abc import Iterable
from typing import TextIO

from surefoot.spec.text import printable

# A spreadsheet would drop the zeros of 007, and would round an integer of more than 15 digits.
_PLAIN_NUMBER = r"-?(?:(?:0|[1-9][0-9]{0,14})(?:\.[0-9]+)?|\.[0-9]+)(?:[eE][-+]?[0-9]{1,3})?"


class Unescaped(str):
    """Marks a date or number which a spreadsheet should interpret."""


def number_or_text(text: str) -> str:
    """Let a spreadsheet calculate with a user's value if it is a plain number, such as -0.5."""
    return Unescaped(text) if re.fullmatch(_PLAIN_NUMBER, text) else text


def value_for_csv(value: object) -> object:
    """Prepare an item's value or a return, which may have any bytes, for `write_csv`."""
    return number_or_text(printable(value)) if isinstance(value, str) else value


def _cell(value: object) -> object:
    is_text = isinstance(value, str) and value and not isinstance(value, Unescaped)
    return f"'{value}" if is_text and not str(value)[0].isalpha() else value


def write_csv(file: TextIO, rows: Iterable[Iterable[object]]) -> None:
    """Write rows as CSV that is safe to open in a spreadsheet.

    All text is quoted, so that a spreadsheet that splits on `;` or tabs does not split a value.
    """
    writer = csv.writer(file, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n")
    writer.writerows(map(_cell, row) for row in rows)
