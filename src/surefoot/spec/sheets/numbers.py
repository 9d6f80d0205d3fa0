"""Check what a step means by numbers in braces.

With `header: none`, `{2}` is the second column. Anywhere else it stays as it is written, since
regular expressions and other programs have their own uses for it.
"""

from collections.abc import Collection, Iterator, Sequence

from surefoot.errors import BadInput
from surefoot.spec.placeholders import is_number, numbers_in, uses_only_value
from surefoot.spec.sheets.options import SheetOptions, setting
from surefoot.spec.sheets.records import Record, column_name
from surefoot.spec.text import counted


def is_position(name: str) -> bool:
    """A small number says nothing about which row is the header, as any row may hold it."""
    return is_number(name) and len(name) <= 2


def check_without_header(texts: Sequence[str], width: int, origin: str) -> Iterator[str]:
    """Refuse numbers that are not columns, and give warnings about those that may not be meant."""
    columns = {str(number) for number in range(1, width + 1)}
    for text in texts:
        for number, before in numbers_in(text):
            literal = f"For literal braces write {{{{{number}}}}}."
            if number not in columns:
                raise BadInput(
                    f"{{{number}}} is not a column of {origin}, which has "
                    f"{counted(width, 'column')}, counted from 1. {literal}"
                )
            if before in ("]", ")"):
                yield (
                    f"{before}{{{number}}} looks like a count in a regular expression, but it gets "
                    f"column {number} of {origin}. {literal}"
                )


def check_with_header(
    texts: Sequence[str],
    header: Record,
    wanted: Collection[str],
    options: SheetOptions,
    origin: str,
) -> Iterator[str]:
    """Refuse numbers that were meant as columns, and give warnings about those that may be."""
    names = [column_name(cell) for cell in header.cells]
    uses_names = bool(header.matches(wanted)) or any(map(uses_only_value, texts))
    is_header_sure = bool(header.matches(wanted) or options.header_row or not header.number)
    for text in texts:
        for number, before in numbers_in(text):
            if not is_position(number) or number == "0" or (number in names and is_header_sure):
                continue
            may_be_count = before.isalnum() or before in ("]", ")", ".", "\\")
            if may_be_count and uses_names:
                continue
            advice = _advice(header, number, origin)
            if uses_names or (may_be_count and number not in names):
                yield f"{{{number}}} stays as it is written. {advice}"
            else:
                raise BadInput(f"{{{number}}} is not defined. {advice}")


def _advice(header: Record, number: str, origin: str) -> str:
    if not header.number:
        return f"The columns of {origin} are named by its keys {header.shown()}, not by number."
    advice = (
        f"Columns have numbers only with {setting('header', 'none')}, and row {header.number} of "
        f"{origin} {header.shown()} was taken as the header."
    )
    if number in header.cells:
        advice += f" If it is the header, set {setting('header', header.number)}."
    return advice
