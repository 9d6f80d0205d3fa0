"""Split delimited text such as CSV into rows and cells, once for each likely delimiter.

The `csv` module cannot be used, because it does not say which cells were quoted. Quotes decide
whether a space is part of a value, and whether a `#` starts a comment.
"""

import re

from surefoot.spec.sheets.options import SheetOptions
from surefoot.spec.sheets.records import Record, Split
from surefoot.spec.text import quoted

DELIMITERS = ",\t;|"
_CHARACTERS_TO_SAMPLE = 1 << 16
_LINE = re.compile(r"([^\r\n]*)(?:\r\n?|\n|\Z)")
_QUOTED_THEN_TEXT = re.compile(r'\s*"[^"]*+(?:""[^"]*+)*+"([^\r\n]{0,20})')
_LINE_BREAK = re.compile(r"\r\n?|\n")


def split_text(text: str, origin: str, options: SheetOptions, prefers_tabs: bool) -> list[Split]:
    text = text.removesuffix("\x1a")  # The end-of-file mark of DOS.
    declared = re.match(r'"?sep=(.)"?[,;\t|]*(?=[\r\n])', text)
    if declared:
        text = text[declared.end() :]  # Keep the line break, so that row numbers do not shift.
    if options.delimiter:
        delimiters = [options.delimiter]
    elif declared:
        delimiters = [declared[1]]
    else:
        delimiters = _likely_delimiters(text, options.comment, prefers_tabs)
    return [_split(text, delimiter, options.comment, origin) for delimiter in delimiters]


def _likely_delimiters(text: str, comment: str | None, prefers_tabs: bool) -> list[str]:
    # Look past the comments at the top, because a VCF file may have thousands of them.
    start = 0
    while comment and text.startswith(comment, start) and (line := _LINE.match(text, start)):
        start = line.end()
    top = text[: start + _CHARACTERS_TO_SAMPLE]
    delimiters = [delimiter for delimiter in DELIMITERS if delimiter in top]
    usual = "\t" if prefers_tabs else ","
    if usual not in delimiters:
        return [*delimiters, usual]  # The absent delimiter reads the sheet as one column.
    return [usual] if prefers_tabs else delimiters


def _patterns(delimiter: str) -> tuple[re.Pattern[str], re.Pattern[str]]:
    """Return a regex for a whole row, and a regex for one cell and the delimiter after it."""
    mark = re.escape(delimiter)
    space_after = rf"[^\S\r\n{mark}]"
    # When columns are aligned with spaces, a run of spaces is one delimiter.
    space_before = r"[^\S\r\n]" if delimiter == " " else space_after
    in_quotes = r'[^"]*(?:""[^"]*)*'
    bare = rf'(?!"|{space_before})[^{mark}\r\n]*'
    cell = rf'{space_before}*(?:"{in_quotes}"{space_after}*|{bare})'
    # A cell can match in only one way, so a broken row fails in linear time.
    row = rf"({cell}(?:{mark}{cell})*)(?:\r\n?|\n|\Z)"
    captured = rf'{space_before}*(?:"({in_quotes})"{space_after}*|({bare}))(?:{mark}|\Z)'
    return re.compile(row), re.compile(captured)


def _simply_quoted(line: str, delimiter: str) -> list[str] | None:
    """Split a line whose cells are all quoted, as R writes them, faster than a regex can.

    Return None for any other line.
    """
    if not (line.startswith('"') and line.endswith('"')):
        return None
    cells = line[1:-1].split(f'"{delimiter}"')
    return cells if line.count('"') == 2 * len(cells) else None


def _look_like_rows(lines: list[str], delimiter: str, width: int) -> bool:
    """Say whether two or more lines of one row would each be a full row without the quotes."""
    separator = None if delimiter == " " else delimiter
    return sum(1 for line in lines if line.strip() and len(line.split(separator)) >= width) > 1


def _quoting_problem(text: str, offset: int, cell_pattern: re.Pattern[str]) -> str:
    """Say why the row that starts at `offset` cannot be split into cells."""
    while (cell := cell_pattern.match(text, offset)) and cell.end() > offset:
        offset = cell.end()
    if closed := _QUOTED_THEN_TEXT.match(text, offset):
        return (
            f"the closing quote of a cell is followed by {quoted(closed[1])}, and not by a "
            "delimiter"
        )
    return "a cell has an opening quote but no closing quote"


def _split(text: str, delimiter: str, comment: str | None, origin: str) -> Split:
    row_pattern, cell_pattern = _patterns(delimiter)
    records: list[Record] = []
    # A leading delimiter means an empty first cell, unless the columns are aligned with spaces.
    indents = " " + "\t\xa0".replace(delimiter, "")
    offset = number = breaks_in_cells = 0
    while offset < len(text):
        number += 1
        joined_lines = None
        if text[offset] == "\ufeff":  # Skip the byte order mark of a file that was appended.
            offset += 1
        found = _LINE.match(text, offset)
        assert found
        line = found[1]
        is_comment = comment is not None and line.lstrip(indents).startswith(comment)
        is_plain = '"' not in line and delimiter != " "
        if not is_plain and (simple := _simply_quoted(line, delimiter)):
            cells = simple
        elif not is_plain and (row := row_pattern.match(text, offset)):
            found = row
            # The last match is the empty one at the end of the text.
            pairs = cell_pattern.findall(row[1] + delimiter)[:-1]
            cells = [inside.replace('""', '"') or bare.rstrip() for inside, bare in pairs]
            if len(row[1]) > len(line):
                lines = _LINE_BREAK.split(row[1])
                if _look_like_rows(lines, delimiter, len(cells)):
                    first = number + breaks_in_cells
                    joined_lines = range(first, first + len(lines))
                breaks_in_cells += len(lines) - 1
        elif is_plain or is_comment:  # A comment is prose, so its quotes need not be in pairs.
            cells = [cell.strip() for cell in line.split(delimiter)]
        else:
            problem = _quoting_problem(text, offset, cell_pattern)
            error = f'{origin}, row {number}: {problem}. Inside quotes, write a quote as "".'
            return Split(records, delimiter, error)
        offset = found.end()
        if any(map(str.strip, cells)):
            records.append(Record(number, cells, is_comment, joined_lines))
    return Split(records, delimiter)
