"""Write CSV whose text a spreadsheet will not take for a formula or a number."""

import csv
from collections.abc import Iterable
from typing import TextIO


class Literally(str):
    """A date or a number that Surefoot wrote, and that is meant to be read as one."""


def _cell(value: object) -> object:
    is_text = isinstance(value, str) and value and not isinstance(value, Literally)
    return f"'{value}" if is_text and not str(value)[0].isalpha() else value


def write_csv(file: TextIO, rows: Iterable[Iterable[object]]) -> None:
    """All text is quoted, so that a spreadsheet that splits at ; or a tab finds no cell in it."""
    writer = csv.writer(file, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n")
    writer.writerows(map(_cell, row) for row in rows)
