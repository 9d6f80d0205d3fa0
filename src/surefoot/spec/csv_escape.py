"""Write CSV so that a spreadsheet does not interpret text as a formula or a number."""

import csv
from collections.abc import Iterable
from typing import TextIO


class Unescaped(str):
    """Marks a date or number that Surefoot formatted, which a spreadsheet should interpret."""


def _cell(value: object) -> object:
    is_text = isinstance(value, str) and value and not isinstance(value, Unescaped)
    return f"'{value}" if is_text and not str(value)[0].isalpha() else value


def write_csv(file: TextIO, rows: Iterable[Iterable[object]]) -> None:
    """Write rows as CSV that is safe to open in a spreadsheet.

    All text is quoted, so that a spreadsheet that splits on `;` or tabs does not split a value.
    """
    writer = csv.writer(file, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n")
    writer.writerows(map(_cell, row) for row in rows)
