"""Read a sheet that is an xlsx workbook. Cells become the text that a spreadsheet shows."""

import datetime
import io
import re
from collections.abc import Collection, Iterable
from typing import Any

from msgspec.structs import replace

from surefoot.errors import BadInput
from surefoot.spec.sheets.options import SheetOptions, how_to_set
from surefoot.spec.sheets.records import Record, Split, column_name
from surefoot.spec.sheets.sections import has_any_name, has_section
from surefoot.spec.text import quoted, suggestion


def read_workbook(
    data: bytes, origin: str, wanted: Collection[str], options: SheetOptions
) -> tuple[list[Record], SheetOptions]:
    """Return the rows of the chosen worksheet, and the options that still apply to them."""
    worksheets = _worksheets(data, origin, options.comment)
    if not worksheets:
        raise BadInput(f"{origin} is empty.")
    title = _choose(worksheets, wanted, options.section, origin)
    records, _, error = worksheets[title]
    if error:
        raise BadInput(error)
    if _is_named(title, options.section) and not has_section(records, title):
        options = replace(options, section=None)
    return records, options


def _is_named(title: str, section: str | None) -> bool:
    return section is not None and column_name(title) == column_name(section)


def _choose(
    worksheets: dict[str, Split], wanted: Collection[str], section: str | None, origin: str
) -> str:
    if len(worksheets) == 1:
        fitting = list(worksheets)
    elif section is None:
        fitting = [
            title for title, reading in worksheets.items() if has_any_name(reading.records, wanted)
        ]
    else:
        fitting = [title for title in worksheets if _is_named(title, section)] or [
            title for title, reading in worksheets.items() if has_section(reading.records, section)
        ]
    if not fitting and section is not None:
        raise BadInput(
            f"{origin} has no worksheet or section named {quoted(section)}. "
            f"{suggestion(section, worksheets)}"
        )
    if len(fitting) != 1:
        titles = ", ".join(map(quoted, fitting or worksheets))
        raise BadInput(
            f"{origin} has several worksheets ({titles}). "
            f"Choose one with {how_to_set('section', 'NAME')}."
        )
    return fitting[0]


def _worksheets(data: bytes, origin: str, comment: str | None) -> dict[str, Split]:
    """Read the worksheets that are visible and not empty."""
    try:
        import openpyxl
    except ImportError:
        raise BadInput(
            f"{origin} is a workbook, which needs the xlsx extra (pip install openpyxl). Install "
            "the extra, or save the workbook as CSV."
        ) from None
    try:
        values, formulas = (
            openpyxl.load_workbook(io.BytesIO(data), read_only=True, data_only=computed).worksheets
            for computed in (True, False)
        )
        splits = {
            sheet.title: _read_worksheet(sheet, written, origin, comment)
            for sheet, written in zip(values, formulas, strict=True)
            if sheet.sheet_state == "visible"
        }
    except Exception as error:  # openpyxl passes on any error from its zip and XML readers.
        raise BadInput(f"{origin} is not a readable xlsx workbook: {error}") from None
    return {title: each for title, each in splits.items() if each.records or each.error}


def _read_worksheet(sheet: Any, written: Any, origin: str, comment: str | None) -> Split:
    sheet.reset_dimensions()  # Some programs save a wrong size, which would hide rows.
    written.reset_dimensions()
    rows: Iterable[Any] = zip(sheet.iter_rows(), written.iter_rows(), strict=True)
    records = []
    error = None
    for number, (cells, sources) in enumerate(rows, 1):
        for cell, source in zip(cells, sources, strict=True):
            is_broken = cell.data_type == "e" or (source.data_type == "f" and cell.value is None)
            if is_broken and error is None:
                fault = (
                    f"the error {cell.value}" if cell.value else "a formula with no saved result"
                )
                error = (
                    f"{origin}, cell {source.coordinate} has {fault}. Open the workbook, fix or "
                    "recalculate that cell, and save the workbook."
                )
        # Strip each cell. A workbook has no quotes to show that a space at either end is intended,
        # and such a space is invisible in a spreadsheet.
        texts = [_cell_text(cell).strip() for cell in cells]
        if any(texts):
            is_comment = comment is not None and texts[0].startswith(comment)
            records.append(Record(number, texts, is_comment))
    width = max((len(record.cells) for record in records), default=0)
    for record in records:
        record.cells.extend([""] * (width - len(record.cells)))
    return Split(records, error=error)


def _cell_text(cell: Any) -> str:
    value = cell.value
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, datetime.datetime):
        return value.isoformat(" ").removesuffix(" 00:00:00")
    if isinstance(value, int | float):
        if shown := re.fullmatch(r"(0+)(?:\.(0+))?", cell.number_format):
            decimals = len(shown[2] or "")
            if round(value, decimals) == value:
                return f"{value:0{len(shown[0])}.{decimals}f}"
        return f"{value:.15g}" if isinstance(value, float) else str(value)
    return "" if value is None else str(value)
