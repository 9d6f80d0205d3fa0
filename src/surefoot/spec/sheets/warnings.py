"""Warnings about guesses that decide whether a row gets a job, with advice on what to set."""

import re
from collections.abc import Iterable, Iterator

from surefoot.spec.sheets.options import SheetOptions, how_to_set
from surefoot.spec.sheets.records import Record
from surefoot.spec.text import quoted

_SPANS_NAMED = 5
_NAMES_OF_ENCODINGS = {
    "cp1252": "Windows-1252",
    "utf_16_le": "UTF-16-LE",
    "utf_16_be": "UTF-16-BE",
}


def guessed_encoding(encoding: str, records: Iterable[Record], origin: str) -> str:
    example = ""
    for record in records:
        cell = next((cell for cell in record.cells if not cell.isascii()), None)
        if cell or (record.cells and not example):
            example = f". For example, row {record.number} has {quoted(cell or record.cells[0])}"
        if cell:
            break
    return (
        f"{origin} is not UTF-8, so it was read as {_NAMES_OF_ENCODINGS[encoding]}{example}. Set "
        f"{how_to_set('encoding', 'NAME')} to {encoding} if that text looks right. Otherwise set "
        "another encoding, such as cp1251 or shift_jis."
    )


def guessed_header(header: Record, origin: str) -> str:
    return (
        f"{origin}, row {header.number} {header.shown()} was taken as the header, and gets no job. "
        f"{header_advice(header)}"
    )


def ambiguous_header(header: Record, below: Record, origin: str) -> str:
    return (
        f"{origin}, row {header.number} {header.shown()} was taken as the header, so row "
        f"{below.number} {below.shown()} gets a job. Set {how_to_set('header', 'N')} to the number "
        "of the header row."
    )


def header_advice(header: Record) -> str:
    return (
        f"If the sheet has no header, set {how_to_set('header', 'none')}. "
        f"If row {header.number} is the header, set {how_to_set('header', header.number)}."
    )


def rows_above(above: list[Record], header: Record, origin: str) -> Iterator[str]:
    """Warn about rows above the header that could be data.

    This happens when a sheet is sorted together with its header.
    """
    doubtful: list[Record] = []
    for distance, record in enumerate(reversed(above), 1):
        # A blank row usually separates a title from the table. Above a blank row, warn only about
        # rows that are as wide as the table.
        is_set_apart = record.number + distance != header.number
        least = max(2, header.filled()) if is_set_apart else min(2, header.filled())
        if not record.is_comment and record.filled() >= least:
            doubtful.append(record)
    if doubtful:
        yield (
            f"{origin}, {_listed(doubtful[::-1])}: skipped, because the header is further down, in "
            f"row {header.number}. If that is right, set {how_to_set('header', header.number)}."
        )


def possible_headers(repeats: list[Record], origin: str) -> Iterator[str]:
    if repeats:
        yield (
            f"{origin}, {_listed(repeats)}: the row is the same as the header, but it gets a job. "
            "If two sheets were joined there, remove the row."
        )


def possible_stray_quotes(records: Iterable[Record], origin: str) -> Iterator[str]:
    """Warn where two literal quotes, as in 5" for inches, may have joined several rows."""
    spans = [lines for record in records if (lines := record.joined_lines)]
    if spans:
        places = ", ".join(f"{lines[0]} to {lines[-1]}" for lines in spans[:_SPANS_NAMED])
        if len(spans) > _SPANS_NAMED:
            places += f" and {len(spans) - _SPANS_NAMED:,} more places"
        yield (
            f"{origin}, lines {places}: these look like separate rows, but a pair of quotes joins "
            "them into one row. If a quote is part of a value, double it and put the value in "
            'quotes, as in """5 inch".'
        )


def skipped_comments(
    comments: list[Record], width: int, options: SheetOptions, origin: str
) -> Iterator[str]:
    """Warn about comments that could be data rows, such as a row that starts with #ff0000."""
    if options.is_comment_stated:
        return
    doubtful = [
        record
        for record in comments
        if re.match(r"#[^\s#]", record.cells[0])
        or (record.filled() > 1 and (len(record.cells) == width or record.cells[0] == "#"))
        or any("\n" in cell or "\r" in cell for cell in record.cells)
    ]
    if doubtful:
        as_comment = how_to_set("comment", '"#"')
        yield (
            f"{origin}, {_listed(doubtful)}: skipped, because # starts a comment. If # is part of "
            f"a value, set {how_to_set('comment', 'none')}. To skip such rows without this "
            f"warning, set {as_comment}."
        )


def possible_notes(body: list[Record], width: int, origin: str) -> Iterator[str]:
    """Warn about rows that get a job, but may be a footer or may use another delimiter."""
    notes = []
    previous = body[0].number
    # A short last row after full rows is more likely a footer than a row with missing cells.
    are_others_full = len(body) > 1 and all(len(record.cells) > 1 for record in body[:-1])
    last = body[-1] if are_others_full else None
    for record in body:
        first = record.cells[0]
        if len(record.cells) == 1 and width > 1:
            is_prose_or_rule = re.search(r"[\s,;|:]|^\W+$", first)
            if is_prose_or_rule or record.number > previous + 1 or record is last:
                notes.append(record)
        elif first.startswith("# ") and record.filled() == 1:
            notes.append(record)  # A spreadsheet puts a comment in quotes if it holds a comma.
        previous = record.number
    if notes:
        yield (
            f"{origin}, {_listed(notes)}: only the first cell is filled, but the row gets a job. "
            "If the row is a note, start its line with #, outside any quotes. If the row should "
            "have several cells, use the same delimiter as in the other rows."
        )


def empty_objects(records: list[Record], origin: str) -> Iterator[str]:
    if records:
        others = f" and {len(records) - 1:,} more" if len(records) > 1 else ""
        yield f"{origin}, row {records[0].number}{others}: skipped, because no column has a value."


def _listed(records: list[Record]) -> str:
    first = f"row {records[0].number} {records[0].shown()}"
    return f"{first} and {len(records) - 1:,} more" if len(records) > 1 else first
