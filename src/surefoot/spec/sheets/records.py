"""A sheet's rows as they stand in the file, before it is known which row is the header."""

import re
import unicodedata
from collections.abc import Collection
from typing import NamedTuple

from surefoot.spec.text import quoted


class Record(NamedTuple):
    """A row that is not blank."""

    number: int
    """As a spreadsheet would count it: from 1, with blank rows and comments included."""
    cells: list[str]
    is_comment: bool = False
    joined_lines: range | None = None
    """The lines of the file that it spans, if quotes joined them and they look like rows."""

    def filled(self) -> int:
        return sum(1 for cell in self.cells if cell.strip())

    def width(self) -> int:
        """Count the cells up to the last one that is filled."""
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


class Reading(NamedTuple):
    """One way to split a file into rows and cells."""

    records: list[Record]
    delimiter: str = ""
    error: str | None = None
    """Why it cannot be used. Its rows may then stop before the end of the file."""


def column_name(header: str) -> str:
    """`Sample ID`, ` sample-id ` and `sample_id` are one name."""
    return (
        re.sub(r"\W+", " ", unicodedata.normalize("NFC", header)).strip().replace(" ", "_").lower()
    )
