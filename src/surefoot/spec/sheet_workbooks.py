"""Read a sheet that is an xlsx workbook. Cells become the text that a spreadsheet shows."""

import datetime
import io
import re
from collections.abc import Iterable
from typing import Any

from surefoot.errors import BadInput
from surefoot.spec.sheet_records import Record
from surefoot.spec.text import quoted


def read_workbook(data: bytes, origin: str, comment: str | None) -> list[Record]:
    try:
        import openpyxl
    except ImportError:
        raise BadInput(
            f"{origin} is a workbook, which needs the xlsx extra (pip install openpyxl). "
            "Or save it as CSV."
        ) from None
    try:
        values, formulas = (
            openpyxl.load_workbook(io.BytesIO(data), read_only=True, data_only=computed).worksheets
            for computed in (True, False)
        )
        sheets = {
            sheet.title: _read_worksheet(sheet, written, origin, comment)
            for sheet, written in zip(values, formulas, strict=True)
            if sheet.sheet_state == "visible"
        }
    except BadInput:
        raise
    except Exception as error:  # openpyxl lets through whatever its zip and XML readers raise.
        raise BadInput(f"{origin} is not a readable xlsx workbook: {error}") from None
    used = {title: records for title, records in sheets.items() if records}
    if len(used) > 1:
        raise BadInput(
            f"{origin} has several worksheets ({', '.join(map(quoted, used))}). "
            "Save the one to run as a file of its own."
        )
    return next(iter(used.values()), [])


def _read_worksheet(sheet: Any, written: Any, origin: str, comment: str | None) -> list[Record]:
    sheet.reset_dimensions()  # Some writers state a wrong size, which would hide rows.
    written.reset_dimensions()
    rows: Iterable[Any] = zip(sheet.iter_rows(), written.iter_rows(), strict=True)
    records = []
    for number, (cells, sources) in enumerate(rows, 1):
        for cell, source in zip(cells, sources, strict=True):
            if cell.data_type == "e" or (source.data_type == "f" and cell.value is None):
                raise BadInput(
                    f"{origin}, cell {source.coordinate} has a formula with no saved result. "
                    "Open the workbook, mend or recalculate it, and save it."
                )
        # A workbook has no quotes, and a space at either end of a cell cannot be seen in it.
        texts = [_cell_text(cell).strip() for cell in cells]
        if any(texts):
            is_comment = comment is not None and texts[0].startswith(comment)
            records.append(Record(number, texts, is_comment))
    width = max((len(record.cells) for record in records), default=0)
    for record in records:
        record.cells.extend([""] * (width - len(record.cells)))
    return records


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
