"""Find the header and the rows in a sheet, however a person saved it.

Cells stay exactly as written. Where a sheet could be read in two ways, it is refused.
"""

import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Sequence

from surefoot.errors import BadInput
from surefoot.spec.sheet_formats import Reading, Record, read_records
from surefoot.spec.sources import Rows, file_name
from surefoot.spec.text import counted, quoted, suggestion

_ROWS_TO_JUDGE = 50


def read_sheet(path: str, wanted: Collection[str] = (), by: Sequence[str] = ()) -> Rows:
    """Read a sheet. `wanted` are the names that the command uses, which help to find the header."""
    origin = file_name(path)
    spellings = {column_name(name): name for name in sorted({*wanted, *by})}
    records = _best_reading(read_records(path), spellings, origin)
    start = _header_index(records, spellings, origin)
    header, body = records[start], records[start + 1 :]
    if not body:
        raise BadInput(f"{origin} has a header in row {header.number}, but no rows below it.")
    names = _column_names(header, origin)
    for record in body:
        _check_row(record, header, names, origin)
    sheet = Rows(
        tuple(spellings.get(name, name) for name in names.values()),
        [[record.cells[at] for at in names] for record in body],
        origin,
        "row",
        [record.number for record in body],
    )
    return _grouped(sheet, by, wanted) if by else sheet


def column_name(header: str) -> str:
    """`Sample ID`, ` sample-id ` and `sample_id` are one name."""
    return (
        re.sub(r"\W+", " ", unicodedata.normalize("NFC", header)).strip().replace(" ", "_").lower()
    )


def _best_reading(readings: list[Reading], wanted: Collection[str], origin: str) -> list[Record]:
    """Choose among the ways to split a text file: one for each separator."""
    filled = [Reading(list(filter(Record.filled, each.records)), each.error) for each in readings]
    best, *others = sorted(filled, key=lambda reading: _score(reading, wanted), reverse=True)
    if best.error or not best.records:
        raise BadInput(best.error or f"{origin} is empty.")
    if others and _score(others[0], wanted) == _score(best, wanted) and others[0] != best:
        first, other = best.records[0], others[0].records[0]
        raise BadInput(
            f"{origin} has more than one likely separator: row {first.number} splits as "
            f"{first.cells} and as {other.cells}. Start the file with a line like sep=;"
        )
    return best.records


def _score(reading: Reading, wanted: Collection[str]) -> tuple[int, ...]:
    """Rank by the names that the command uses, then by how much it looks like a table."""
    records = reading.records[:_ROWS_TO_JUDGE]
    if not records:
        return ()
    header = max(records, key=lambda record: (_matches(record, wanted), record.filled() > 1))
    below = [record for record in records if record.number > header.number]
    is_table = header.filled() > 1 and bool(below or header is records[0] or reading.error)
    is_regular = all(len(record.cells) == len(header.cells) for record in below)
    is_regular = is_regular and (is_table or header.filled() == 1)
    return _matches(header, wanted), is_regular, is_table, -header.number, not reading.error


def _matches(record: Record, wanted: Collection[str]) -> int:
    return len({column_name(cell) for cell in record.cells}.intersection(wanted))


def _header_index(records: list[Record], wanted: Collection[str], origin: str) -> int:
    """Pass over titles and notes: the header is the row with the most of the wanted names."""
    top = records[:_ROWS_TO_JUDGE]
    most = max(_matches(record, wanted) for record in top)
    candidates = [at for at, record in enumerate(top) if _matches(record, wanted) == most]
    # A title fills one cell, and may well be the name of a column.
    wide = [at for at in candidates if top[at].filled() > 1]
    start = (wide or candidates)[0]
    if not most and start and start == len(records) - 1:
        return 0
    if not most and any(record.filled() > top[start].filled() for record in top[start + 1 :]):
        widest = max(top, key=Record.filled)
        raise BadInput(
            f"{origin}: cannot tell whether row {top[start].number} or row {widest.number} is the "
            "header. Name a column in the command, or remove the rows above the header."
        )
    above = [row for row in top[:start] if row.filled() >= top[start].filled() > 1]
    if most == 1 and above and above[-1].number + 1 == top[start].number:  # It may be a cell.
        raise BadInput(
            f"{origin}: cannot tell whether row {above[0].number} or row {top[start].number} is "
            f"the header: the first has {above[0].cells}, and only the second a name that the "
            "command uses. Use the right name, or remove the rows above the header."
        )
    return start


def _column_names(header: Record, origin: str) -> dict[int, str]:
    names = {at: name for at, cell in enumerate(header.cells) if (name := column_name(cell))}
    if not names:
        raise BadInput(f"{origin}, row {header.number}: the header names no column.")
    for name, count in Counter(names.values()).items():
        if count > 1:
            columns = " and ".join(str(at + 1) for at in names if names[at] == name)
            raise BadInput(
                f"{origin}, row {header.number}: columns {columns} are both named {quoted(name)}."
            )
    return names


def _check_row(record: Record, header: Record, names: dict[int, str], origin: str) -> None:
    where = f"{origin}, row {record.number}"
    if record.cells == header.cells and len(names) > 1:
        raise BadInput(f"{where} repeats the header of row {header.number}. Remove one of them.")
    if len(record.cells) <= max(names):
        missing = next(name for at, name in names.items() if at >= len(record.cells))
        raise BadInput(
            f"{where} has {counted(len(record.cells), 'cell')}, so none for column "
            f"{quoted(missing)}. The header is row {header.number}."
        )
    for at in range(max(names) + 1, len(record.cells)):
        if record.cells[at].strip():
            raise BadInput(
                f"{where}, column {at + 1}: {quoted(record.cells[at])} has no header in row "
                f"{header.number}. A cell that holds the separator needs double quotes."
            )


def _grouped(sheet: Rows, by: Sequence[str], wanted: Collection[str]) -> Rows:
    """Make one row for each distinct value of `by`, from the columns that are constant in it."""
    indexes = {column_name(name): at for at, name in enumerate(sheet.columns)}
    for name in by:
        if column_name(name) not in indexes:
            hint = suggestion(name, sheet.columns)
            raise BadInput(f"{sheet.origin} has no column {quoted(name)} to group by. {hint}")
    keys = [indexes[column_name(name)] for name in by]
    firsts: dict[tuple[str, ...], int] = {}
    constant = set(indexes.values())
    for at, row in enumerate(sheet.rows):
        first = firsts.setdefault(tuple(row[key] for key in keys), at)
        for column in sorted(constant):
            if row[column] == sheet.rows[first][column]:
                continue
            if sheet.columns[column] in wanted:
                raise BadInput(
                    f"{sheet.place(at, column)} differs from row {sheet.numbers[first]}, which has "
                    f"the same {', '.join(by)}. Only columns constant in a group can be used."
                )
            constant.remove(column)
    kept = sorted(constant)
    return Rows(
        tuple(sheet.columns[column] for column in kept),
        [[sheet.rows[at][column] for column in kept] for at in firsts.values()],
        sheet.origin,
        "row",
        [sheet.numbers[at] for at in firsts.values()],
    )
