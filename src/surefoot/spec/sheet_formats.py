"""Turn a sheet's bytes into numbered rows of text: CSV and its kin, JSON, JSON Lines and xlsx."""

import csv
import datetime
import io
import json
import re
from collections.abc import Iterable
from typing import Any, NamedTuple

from surefoot.errors import BadInput
from surefoot.spec.limits import MAX_SUBMISSION_BYTES
from surefoot.spec.sources import decode_marked, file_name, read_file
from surefoot.spec.text import quoted

_SEPARATORS = ",\t;|"
_CHARACTERS_TO_JUDGE = 1 << 16


class Record(NamedTuple):
    number: int
    cells: list[str]

    def filled(self) -> int:
        return sum(1 for cell in self.cells if cell.strip())


class Reading(NamedTuple):
    records: list[Record]
    error: str | None = None
    """Why it stops before the end of the file."""


def read_records(path: str) -> list[Reading]:
    """Return each way in which the file can be read. Only separated text has several."""
    data, origin = read_file(path), file_name(path)
    if data.startswith(b"PK\x03\x04"):
        return [Reading(_read_workbook(data, origin))]
    if data.startswith(b"\xd0\xcf\x11\xe0"):
        raise BadInput(f"{origin} is an old or encrypted Excel file. Save it as xlsx or CSV.")
    text = _decode(data, origin)
    if path.lower().endswith((".json", ".jsonl", ".ndjson")) or re.match(
        r'\s*(\[\s*)?\{\s*"', text
    ):
        return [Reading(_read_json(text, origin))]
    return _read_separated(text, origin, tabs=path.lower().endswith((".tsv", ".tab")))


def _decode(data: bytes, origin: str) -> str:
    if (text := decode_marked(data, origin)) is not None:
        return text
    encodings = ["utf-8-sig", "cp1252"]
    if 0 in data[:2]:
        encodings = ["utf-16-be" if data[0] == 0 else "utf-16-le"]
    elif re.search(rb"[\xc2-\xdf][\x80-\xbf]|\xef\xbb\xbf", data):
        encodings.pop()  # Some of it is UTF-8, which Windows-1252 would garble.
    offset = 0
    for encoding in encodings:
        try:
            return data.decode(encoding)
        except UnicodeDecodeError as error:
            offset = error.start
    row = data.count(b"\n", 0, offset) + 1
    raise BadInput(
        f"{origin}, row {row}: the text is not all UTF-8, UTF-16 or Windows-1252. Save it as UTF-8."
    )


def _read_separated(text: str, origin: str, tabs: bool) -> list[Reading]:
    text = text.removesuffix("\x1a")  # The end-of-file mark of DOS.
    top = text[:_CHARACTERS_TO_JUDGE]
    separators = [separator for separator in _SEPARATORS if separator in top]
    if declared := re.match(r'"?sep=(.)"?(?=[\r\n])', text):
        text, separators = text[declared.end() :], [declared[1]]
    elif tabs and "\t" in separators:
        separators = ["\t"]
    elif "," not in separators or tabs:
        separators.append("\t" if tabs else ",")  # As a sheet of one column.
    csv.field_size_limit(MAX_SUBMISSION_BYTES)
    return [_split(text, separator, origin) for separator in separators]


def _split(text: str, separator: str, origin: str) -> Reading:
    # Where every separator is followed by a space, the space is layout and not part of a value.
    unquoted = re.sub(r'"[^"]*"', '""', text[:_CHARACTERS_TO_JUDGE])
    padded = separator != "\t" and not re.search(rf"{re.escape(separator)}\S", unquoted)
    reader = csv.reader(
        io.StringIO(text, newline=""), delimiter=separator, strict=True, skipinitialspace=padded
    )
    records: list[Record] = []
    try:
        for cells in reader:
            records.append(Record(len(records) + 1, cells))
    except csv.Error:
        return Reading(
            records,
            f"{origin}, row {len(records) + 1}: a quoted cell does not end at a separator. "
            'Inside quotes, write a quote as "".',
        )
    return Reading(records)


def _read_json(text: str, origin: str) -> list[Record]:
    # Numbers stay as written, so that 3.10 is not 3.1.
    decoder = json.JSONDecoder(
        parse_float=str, parse_int=str, parse_constant=str, object_pairs_hook=tuple, strict=False
    )
    objects: list[Any] = []
    at, blank = 0, re.compile(r"\s*")
    try:
        while (gap := blank.match(text, at)) and gap.end() < len(text):
            value, at = decoder.raw_decode(text, gap.end())
            objects += value if isinstance(value, list) else [value]
    except json.JSONDecodeError as error:
        where = f"{origin}, line {error.lineno}, column {error.colno}"
        raise BadInput(f"{where} is not valid JSON: {error.msg}.") from None
    except RecursionError:
        raise BadInput(f"{origin} nests too deeply to be a list of rows.") from None
    rows = [_json_row(pairs, f"{origin}, row {row}") for row, pairs in enumerate(objects, 1)]
    keys = list(dict.fromkeys(key for row in rows for key in row))
    for number, row in enumerate(rows, 1):
        if missing := [key for key in keys if key not in row]:
            raise BadInput(f"{origin}, row {number} has no {quoted(missing[0])}, as others do.")
    body = (Record(number, [row[key] for key in keys]) for number, row in enumerate(rows, 1))
    return [Record(0, keys), *body]


def _json_row(pairs: Any, where: str) -> dict[str, str]:
    if not isinstance(pairs, tuple):
        raise BadInput(f'{where} must be an object, like {{"sample": "a"}}.')
    row = {}
    for key, value in pairs:
        if key in row:
            raise BadInput(f"{where} has {quoted(key)} twice.")
        if isinstance(value, list | tuple):
            raise BadInput(f"{where}, column {quoted(key)} holds a list or an object, not a value.")
        row[key] = "" if value is None else value if isinstance(value, str) else json.dumps(value)
    return row


def _read_workbook(data: bytes, origin: str) -> list[Record]:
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
            sheet.title: _read_worksheet(sheet, written, origin)
            for sheet, written in zip(values, formulas, strict=True)
            if sheet.sheet_state == "visible"
        }
    except BadInput:
        raise
    except Exception as error:  # openpyxl lets through whatever its zip and XML readers raise.
        raise BadInput(f"{origin} is not a readable xlsx workbook: {error}") from None
    used = {title: records for title, records in sheets.items() if any(map(Record.filled, records))}
    if len(used) > 1:
        raise BadInput(
            f"{origin} has several worksheets ({', '.join(map(quoted, used))}). "
            "Save the one to run as a file of its own."
        )
    return next(iter(used.values()), [])


def _read_worksheet(sheet: Any, written: Any, origin: str) -> list[Record]:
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
        records.append(Record(number, [_cell_text(cell) for cell in cells]))
    width = max((len(record.cells) for record in records), default=0)
    return [Record(number, cells + [""] * (width - len(cells))) for number, cells in records]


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
