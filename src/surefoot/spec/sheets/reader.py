"""Read a sheet in any supported format, and return the rows that become jobs.

The other modules in this package each decide one thing: the format, the delimiter, the section or
the header. An ambiguous sheet causes an error or a warning, and the message names the key that
resolves the ambiguity.
"""

from collections import Counter
from collections.abc import Callable, Collection, Sequence
from itertools import chain

from surefoot.errors import BadInput
from surefoot.spec.sheets import numbers, warnings
from surefoot.spec.sheets.delimited_text import split_text
from surefoot.spec.sheets.delimiters import best_split
from surefoot.spec.sheets.headers import (
    find_header,
    is_reordered,
    looks_like_data,
    only_comments,
    repeats_of,
)
from surefoot.spec.sheets.json import is_json, read_json
from surefoot.spec.sheets.options import SheetOptions, how_to_set
from surefoot.spec.sheets.records import Record, column_name
from surefoot.spec.sheets.sections import table_records
from surefoot.spec.sheets.workbooks import read_workbook
from surefoot.spec.sources import Rows, file_name, read_file
from surefoot.spec.text import counted, quoted
from surefoot.spec.text_encoding import GUESSED, UNICODE, Decoded, decode, refuse_compressed


def read_sheet(
    path: str,
    wanted: Collection[str] = (),
    options: SheetOptions | None = None,
    texts: Sequence[str] = (),
    read: Callable[[str], bytes] = read_file,
) -> Rows:
    """Read a sheet for a step.

    `wanted` are the names that the step uses. They help to find the header, and every row must have
    cells for them. `texts` are the step's command and its other texts that may contain
    placeholders. `read` gets the bytes of the file.
    """
    return _SheetReader(path, set(wanted), options or SheetOptions(), texts).read(read)


class _SheetReader:
    """Reads one sheet, and collects the warnings about its guesses."""

    def __init__(
        self, path: str, wanted: set[str], options: SheetOptions, texts: Sequence[str]
    ) -> None:
        self._path = path
        self._origin = file_name(path)
        self._options = options
        self._texts = texts
        self._spellings = {column_name(name): name for name in sorted(wanted)}
        self._header_hints: set[str] = set()
        """The wanted names that help to identify the header row."""
        if options.has_header:
            self._header_hints = {n for n in self._spellings if not numbers.is_column_number(n)}
        self._guessed_encoding: str | None = None
        self._warnings: list[str] = []

    def read(self, read: Callable[[str], bytes]) -> Rows:
        records: list[Record] = []
        try:
            records = self._records(read)
            has_keys = records[0].number == 0
            sheet = self._from_objects(records) if has_keys else self._from_table(records)
        except BadInput as error:
            if self._guessed_encoding is None:
                raise
            # A wrong guess at the encoding may be the real cause. Warnings are not shown after an
            # error, so add this warning to the error.
            guess = warnings.guessed_encoding(self._guessed_encoding, records, self._origin)
            raise type(error)(f"{error}\n  {guess}") from None
        if self._guessed_encoding:
            # The best example is a cell that a job will receive, so search those first.
            examples = chain(map(Record, sheet.numbers, sheet.rows), records)
            guess = warnings.guessed_encoding(self._guessed_encoding, examples, self._origin)
            sheet.warnings.insert(0, guess)
        return sheet

    def _records(self, read: Callable[[str], bytes]) -> list[Record]:
        """Return the sheet's rows, of which there is at least one.

        Only JSON has a row 0, which holds its keys.
        """
        data, origin, options = read(self._path), self._origin, self._options
        if data.startswith(b"PK\x03\x04"):
            records, self._options = read_workbook(data, origin, self._header_hints, options)
            return records
        if data.startswith(b"\xd0\xcf\x11\xe0"):
            # Excel uses this container both for its old format and for encrypted workbooks.
            if "EncryptedPackage".encode("utf-16-le") in data:
                raise BadInput(f"{origin} is an encrypted Excel file. Save it without a password.")
            raise BadInput(f"{origin} is in Excel's old xls format. Save it as xlsx or CSV.")
        refuse_compressed(data, origin)
        text, encoding = self._decode(data)
        del data  # Free the bytes early, because the file may be a gigabyte.
        if options.encoding is None and encoding in GUESSED:
            self._guessed_encoding = encoding
        if is_json(self._path, text):
            return read_json(text, origin, self._spellings)
        prefers_tabs = self._path.lower().endswith((".tsv", ".tab"))
        splits = split_text(text, origin, options, prefers_tabs)
        return best_split(splits, self._header_hints, options, origin)

    def _decode(self, data: bytes) -> Decoded:
        stated = self._options.encoding
        if stated is None:
            if decoded := decode(data, (*UNICODE, *GUESSED)):
                return decoded
            raise BadInput(
                f"{self._origin} is not text in UTF-8, UTF-16 or Windows-1252. Save it as UTF-8, "
                f"or set {how_to_set('encoding', 'NAME')}, such as cp1251 or shift_jis."
            )
        try:
            return Decoded(data.decode(stated).removeprefix("\ufeff"), stated)
        except UnicodeError as error:
            line = data.count(b"\n", 0, getattr(error, "start", 0)) + 1
            raise BadInput(
                f"{self._origin}, line {line}: the text is not in the encoding {quoted(stated)}."
            ) from None

    def _from_objects(self, records: list[Record]) -> Rows:
        origin, options = self._origin, self._options
        if not options.has_header:
            raise BadInput(
                f"{origin} is JSON, so its keys name the columns. Remove "
                f"{how_to_set('header', 'none')}."
            )
        if options.section is not None:
            raise BadInput(
                f"{origin} is JSON, which has no sections. Remove "
                f"{how_to_set('section', options.section)}."
            )
        header, objects = records[0], records[1:]
        body = [record for record in objects if record.filled()]
        if not body:
            raise BadInput(f"{origin} is empty.")
        if len(body) < len(objects):
            empty = [record for record in objects if not record.filled()]
            self._warnings += warnings.empty_objects(empty, origin)
        self._check_numbers(header)
        return self._rows(_column_names(header, origin), body)

    def _from_table(self, records: list[Record]) -> Rows:
        origin, options = self._origin, self._options
        records = table_records(records, self._header_hints, options, origin, self._warnings)
        header = self._header(records) if options.has_header else None
        if header:
            records = records[records.index(header) + 1 :]
        body = [record for record in records if not record.is_comment]
        if records and not body:
            raise BadInput(only_comments(origin))
        names = self._named_columns(header, body) if header else self._numbered_columns(body)
        width = len(header.cells) if header else len(names)
        comments = [record for record in records if record.is_comment]
        self._warnings += warnings.skipped_comments(comments, width, options, origin)
        self._warnings += warnings.possible_notes(body, len(names), origin)
        table = chain([header], records) if header else records
        self._warnings += warnings.possible_stray_quotes(table, origin)
        if header:
            self._check_repeats(header, records)
        self._check_rows(header, names, body)
        return self._rows(names, body)

    def _header(self, records: list[Record]) -> Record:
        if row := self._options.header_row:
            header = next(record for record in records if record.number == row)
        else:
            header = find_header(records, self._header_hints, self._origin)
            above = records[: records.index(header)]
            self._warnings += warnings.rows_above(above, header, self._origin)
        if any("\0" in cell for cell in header.cells):
            raise BadInput(
                f"{self._origin}, row {header.number}: the header contains a NUL byte. If the file "
                f"is UTF-16, set {how_to_set('encoding', 'utf-16-le')}."
            )
        return header

    def _check_numbers(self, header: Record) -> None:
        self._warnings += numbers.check_with_header(
            self._texts, header, self._header_hints, self._options, self._origin
        )

    def _named_columns(self, header: Record, body: list[Record]) -> dict[int, str]:
        origin = self._origin
        self._check_numbers(header)
        is_guess = not self._options.header_row and not header.matches(self._header_hints)
        if not body:
            advice = f" {warnings.header_advice(header)}" if is_guess else ""
            raise BadInput(
                f"{origin} has a header in row {header.number}, but no rows below it.{advice}"
            )
        if is_guess and not header.is_comment and looks_like_data(header, body):
            raise BadInput(
                f"{origin}, row {header.number} {header.shown()} looks like the rows below it, "
                f"and not like a header. {warnings.header_advice(header)}"
            )
        if is_guess:
            self._warnings.append(warnings.guessed_header(header, origin))
        is_ambiguous = header.is_comment and body[0].matches(self._header_hints)
        if is_ambiguous and not self._options.header_row:
            self._warnings.append(warnings.ambiguous_header(header, body[0], origin))
        return _column_names(header, origin)

    def _numbered_columns(self, body: list[Record]) -> dict[int, str]:
        # Spreadsheets pad rows with empty cells. Such cells are columns only if the step uses them.
        longest = max(len(record.cells) for record in body)
        used = [number for number in range(1, longest + 1) if str(number) in self._spellings]
        width = max(chain(used, map(Record.width, body)))
        self._warnings += numbers.check_without_header(self._texts, width, self._origin)
        return {at: str(at + 1) for at in range(width)}

    def _check_repeats(self, header: Record, below: list[Record]) -> None:
        # If the header looks like a comment, the header of an appended sheet may do so too.
        rows = [record for record in below if header.is_comment or not record.is_comment]
        repeats = []
        for record in repeats_of(header, rows):
            if is_reordered(header, record):
                raise BadInput(
                    f"{self._origin}, row {record.number} {record.shown()} repeats the header of "
                    f"row {header.number}, with its columns in another order. Reorder the cells "
                    f"below it to match row {header.number}, and remove row {record.number}."
                )
            if record.is_comment:
                continue
            # A single cell may be a value that happens to equal its column's name.
            if record.filled() > 1:
                raise BadInput(
                    f"{self._origin}, row {record.number} repeats the header of row "
                    f"{header.number}. Remove one of them."
                )
            repeats.append(record)
        self._warnings += warnings.possible_headers(repeats, self._origin)

    def _check_rows(self, header: Record | None, names: dict[int, str], body: list[Record]) -> None:
        width = max(names) + 1
        used = [at for at, name in names.items() if name in self._spellings or len(names) == 1]
        needed = max(used, default=-1) + 1
        for record in body:
            cells = record.cells
            if len(cells) < needed:
                missing = next(names[at] for at in used if at >= len(cells))
                hint = f" The header is row {header.number}." if header else ""
                raise BadInput(
                    f"{self._origin}, row {record.number} has {counted(len(cells), 'cell')}, so it "
                    f"has no value for column {quoted(missing)}.{hint}"
                )
            if header and len(cells) > width and record.width() > width:
                at = next(at for at in range(width, len(cells)) if cells[at].strip())
                raise BadInput(
                    f"{self._origin}, row {record.number}, column {at + 1}: {quoted(cells[at])} "
                    f"has no header in row {header.number}. If a cell contains the delimiter, put "
                    "the cell in double quotes."
                )

    def _rows(self, names: dict[int, str], body: list[Record]) -> Rows:
        has_gaps = len(names) <= max(names)
        rows = []
        for record in body:
            cells = record.cells
            if has_gaps or len(cells) != len(names):
                cells = [cells[at] if at < len(cells) else "" for at in names]
            rows.append(cells)
        return Rows(
            tuple(self._spellings.get(name, name) for name in names.values()),
            rows,
            self._origin,
            "row",
            [record.number for record in body],
            self._warnings,
        )


def _column_names(header: Record, origin: str) -> dict[int, str]:
    names = {at: name for at, cell in enumerate(header.cells) if (name := column_name(cell))}
    if not names:
        raise BadInput(f"{origin}, row {header.number}: the header has no column names.")
    for name, count in Counter(names.values()).items():
        if count > 1:
            columns = " and ".join(str(at + 1) for at in names if names[at] == name)
            raise BadInput(
                f"{origin}, row {header.number}: columns {columns} are both named {quoted(name)}."
            )
    return names
