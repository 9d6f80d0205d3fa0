"""Find the header of a table, below any titles and comments. The header may itself start with #."""

import re
from collections.abc import Collection, Iterable, Iterator

from surefoot.errors import BadInput
from surefoot.spec.sheets.options import how_to_set
from surefoot.spec.sheets.records import Record, column_name

_ROWS_TO_SAMPLE = 50


def top_of(records: Iterable[Record]) -> list[Record]:
    """Return the first rows, from which the layout is inferred.

    Comments are included, but do not count towards the limit.
    """
    top, rows = [], 0
    for record in records:
        top.append(record)
        if not record.is_comment:
            rows += 1
        if rows == _ROWS_TO_SAMPLE:
            break
    return top


def find_header(records: list[Record], wanted: Collection[str], origin: str) -> Record:
    """Find the header: the row with the most wanted names, or else the first multi-cell row."""
    top = top_of(records)
    commented = _commented_header(top, wanted, origin)
    rows = [record for record in top if not record.is_comment or record is commented]
    if not rows:
        raise BadInput(only_comments(origin))
    most = max(record.matches(wanted) for record in rows)
    candidates = [at for at, record in enumerate(rows) if record.matches(wanted) == most]
    # Prefer rows with several cells. A title has one cell, and may equal a column's name.
    wide = [at for at in candidates if rows[at].filled() > 1]
    start = (wide or candidates)[0]
    header = rows[start]
    if not most and start and header is records[-1]:
        return rows[0]
    if not most and any(record.filled() > header.filled() for record in rows[start + 1 :]):
        raise _ambiguous_header_error(header, max(rows, key=Record.filled), origin)
    above = [record for record in rows[:start] if record.filled() >= header.filled() > 1]
    # The one matching name may be a data value, with the real header just above it.
    if most == 1 and above and above[-1].number + 1 == header.number:
        raise _ambiguous_header_error(above[0], header, origin)
    return header


def only_comments(origin: str) -> str:
    return (
        f"{origin} has no rows to run, because every row starts with the comment mark. If the rows "
        f"are data, set {how_to_set('comment', 'none')}."
    )


def looks_like_data(header: Record, body: list[Record]) -> bool:
    """Say whether the header differs from a row below only in digits, like RUN01 and RUN02."""

    def shape(record: Record) -> list[str]:
        return [re.sub(r"\d+", "0", cell) for cell in record.cells[: record.width()]]

    has_number = any("0" in cell for cell in shape(header))
    return has_number and any(shape(record) == shape(header) for record in top_of(body))


def repeats_of(header: Record, rows: list[Record]) -> Iterator[Record]:
    """Find the rows that contain only the header's names, in any order.

    Such rows appear where several sheets were concatenated.
    """
    names = [column_name(cell) for cell in header.cells]
    at = next(at for at, name in enumerate(names) if name)
    written = [cell.lower() for cell in header.cells]
    spellings = {*names, *written, *(cell.lstrip("# ") for cell in written)}
    for record in rows:
        cells = record.cells
        # `column_name` is slow, so nearly all rows are ruled out without it.
        if len(cells) > at and cells[at] and cells[at].lower().lstrip("# ") in spellings:
            found = [column_name(cell) for cell in cells if cell.strip()]
            are_names = set(found) <= set(names) and len(set(found)) == len(found)
            if are_names and (len(list(filter(None, found))) > 1 or found == [names[at]]):
                yield record


def is_reordered(header: Record, repeat: Record) -> bool:
    """Say whether a repeated header has any of its names in a different column."""
    pairs = zip(repeat.cells, header.cells, strict=False)
    return any(cell.strip() and column_name(cell) != column_name(name) for cell, name in pairs)


def _commented_header(top: list[Record], wanted: Collection[str], origin: str) -> Record | None:
    """Find a header such as `#CHROM POS` or `# sample,reads`."""
    best: tuple[Record, Record] | None = None
    most = 0
    comments: list[Record] = []
    for row in top:
        if row.is_comment:
            comments.append(row)
            continue
        for comment in reversed(comments):  # On a tie, the upper comment is an outdated header.
            fits = comment.filled() > 1 or row.filled() == 1
            if fits and comment.matches(wanted) > most:
                best, most = (comment, row), comment.matches(wanted)
        comments = []
    if best is None:
        return _unconfirmed_commented_header(top, wanted)
    comment, below = best
    rivals = [
        row
        for row in top
        if not row.is_comment
        and row.matches(wanted)
        and (row.filled() > 1 or comment.filled() == 1)
    ]
    if not rivals:
        return comment
    if rivals[0].number < comment.number or max(row.matches(wanted) for row in rivals) > most:
        return None
    if rivals[0] is not below:
        # Either a column name also appears as a value further down, or the comment is a note that
        # lists the columns above a title.
        return None if any(_repeats(comment, row, wanted) for row in rivals) else comment
    if below.matches(wanted) == most and (
        most > 1 or _repeats(comment, below, wanted) or comment.width() != below.width()
    ):
        return None
    if _places(comment, wanted) & _places(below, wanted):
        raise _ambiguous_header_error(comment, below, origin)
    return comment  # The row below has the name in another column, so there it is likely a value.


def _repeats(comment: Record, row: Record, wanted: Collection[str]) -> bool:
    """Say whether a row has the wanted names that a comment has, each in the same column."""
    return _places(comment, wanted) <= _places(row, wanted)


def _places(record: Record, wanted: Collection[str]) -> set[tuple[int, str]]:
    names = enumerate(map(column_name, record.cells))
    return {(at, name) for at, name in names if name in wanted}


def _unconfirmed_commented_header(top: list[Record], wanted: Collection[str]) -> Record | None:
    """Guess whether a comment is the header when no wanted name confirms it.

    `#id` just above the first row is a header, but `# a note` is not.
    """
    rows = [at for at, record in enumerate(top) if not record.is_comment]
    if not rows or rows[0] == 0 or any(top[at].matches(wanted) for at in rows):
        return None
    comment, below = top[rows[0] - 1], top[rows[0]]
    is_name = re.fullmatch(r"#(\w.*)?", comment.cells[0]) and comment.width() >= below.width()
    return comment if is_name and len(comment.cells) == len(below.cells) else None


def _ambiguous_header_error(first: Record, second: Record, origin: str) -> BadInput:
    return BadInput(
        f"{origin}: cannot tell whether row {first.number} or row {second.number} is the header: "
        f"they are {first.shown()} and {second.shown()}. Set {how_to_set('header', 'N')} to the "
        "row's number, or to none if the sheet has no header."
    )
