"""A sheet's raw rows, before it is known which row is the header."""

import re
import unicodedata
from collections.abc import Collection
from typing import NamedTuple

from surefoot.spec.text import quoted


class Record(NamedTuple):
    """One row of a sheet that is not blank."""

    number: int
    """The row's number as a spreadsheet shows it: from 1, counting blank rows and comments."""
    cells: list[str]
    is_comment: bool = False
    joined_lines: range | None = None
    """The file lines that this row spans, if quotes joined lines that look like separate rows."""

    def filled(self) -> int:
        return sum(1 for cell in self.cells if cell.strip())

    def width(self) -> int:
        """Count the cells up to and including the last cell that is not empty."""
        width = len(self.cells)
        while width and not self.cells[width - 1].strip():
            width -= 1
        return width

    def matches(self, names: Collection[str]) -> int:
        """Count the `names` that this row would define if it were the header."""
        return len({column_name(cell) for cell in self.cells}.intersection(names))

    def shown(self) -> str:
        width = self.width()
        cells = ", ".join(quoted(cell, 40) for cell in self.cells[: min(width, 4)])
        return f"({cells}, ...)" if width > 4 else f"({cells})"


class Split(NamedTuple):
    """One way to split a file into rows and cells."""

    records: list[Record]
    delimiter: str = ""
    error: str | None = None
    """Why this reading cannot be used. If set, `records` may stop before the end of the file."""


def column_name(header: str) -> str:
    """Normalize a column name, so that `Sample ID`, ` sample-id ` and `sample_id` are equal."""
    return (
        re.sub(r"\W+", " ", unicodedata.normalize("NFC", header)).strip().replace(" ", "_").lower()
    )
