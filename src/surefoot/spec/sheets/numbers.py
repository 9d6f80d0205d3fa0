"""Check a step's use of numbers in braces, such as `{2}`.

With `header: none`, `{2}` is the second column. Otherwise it is left unchanged, because regular
expressions and other programs use the same syntax.
"""

from collections.abc import Collection, Iterator, Sequence

from surefoot.errors import BadInput
from surefoot.spec.placeholders import is_number, numbers_in, uses_only_value
from surefoot.spec.sheets.options import SheetOptions, how_to_set
from surefoot.spec.sheets.records import Record, column_name
from surefoot.spec.text import counted


def is_column_number(name: str) -> bool:
    """Say whether a name is a small number, which may be a column number.

    Such a name does not help to find the header, because any row may contain that number.
    """
    return is_number(name) and len(name) <= 2


def check_without_header(texts: Sequence[str], width: int, origin: str) -> Iterator[str]:
    """Reject numbers that are not columns, and yield warnings for those that look accidental."""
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
                    f"{before}{{{number}}} looks like a count in a regular expression, but it is "
                    f"replaced with column {number} of {origin}. {literal}"
                )


def check_with_header(
    texts: Sequence[str],
    header: Record,
    wanted: Collection[str],
    options: SheetOptions,
    origin: str,
) -> Iterator[str]:
    """Reject numbers that were clearly meant as columns, and yield warnings for unclear ones."""
    names = [column_name(cell) for cell in header.cells]
    uses_names = bool(header.matches(wanted)) or any(map(uses_only_value, texts))
    is_header_sure = bool(header.matches(wanted) or options.header_row or not header.number)
    for text in texts:
        for number, before in numbers_in(text):
            if (
                not is_column_number(number)
                or number == "0"
                or (number in names and is_header_sure)
            ):
                continue
            may_be_count = before.isalnum() or before in ("]", ")", ".", "\\")
            if may_be_count and uses_names:
                continue
            advice = _advice(header, number, origin)
            if uses_names or (may_be_count and number not in names):
                yield f"{{{number}}} is left as literal text. {advice}"
            else:
                raise BadInput(f"{{{number}}} is not defined. {advice}")


def _advice(header: Record, number: str, origin: str) -> str:
    if not header.number:
        return f"The columns of {origin} are named by its keys {header.shown()}, not by number."
    advice = (
        f"Columns have numbers only with {how_to_set('header', 'none')}, and row {header.number} "
        f"of {origin} {header.shown()} was taken as the header."
    )
    if number in header.cells:
        advice += f" If that row really is the header, set {how_to_set('header', header.number)}."
    return advice
