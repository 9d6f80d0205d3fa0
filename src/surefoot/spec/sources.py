"""Read the item sources that are simple lists: globs, lines, commands and values.

The client does this reading, because the server never opens a user's paths.
"""

import re
import sys
from collections.abc import Callable, Iterator, Sequence

import msgspec

from surefoot.errors import BadInput, TooLarge
from surefoot.spec import paths, word_lists
from surefoot.spec.limits import MAX_SUBMISSION_BYTES
from surefoot.spec.text import WORD_RULE, counted, from_bytes, from_system, printable, quoted
from surefoot.spec.text_encoding import decode, refuse_compressed
from surefoot.spec.units import format_bytes

JOB_ROWS = "job"
"""The unit of the rows that stand for jobs made in Python, and that no user wrote."""
_RAW_BYTE = re.compile("[\udc80-\udcff]")


class Rows(msgspec.Struct):
    """The items that were read from one source, with their origin for use in messages."""

    columns: tuple[str, ...]
    rows: list[list[str]]
    origin: str
    unit: str
    numbers: Sequence[int]
    """Each row's number as the user would count it, including blank rows."""
    warnings: list[str] = []
    """Warnings about guesses that were made while reading the file, for the user to check."""

    lists: tuple[str, ...] = ()
    """The columns whose cells are lists, in the form that `word_lists` defines."""

    def row_place(self, row: int) -> str:
        return f"{self.origin}, {self.unit} {self.numbers[row]}"

    def place(self, row: int, column: int) -> str:
        where = self.row_place(row)
        return f"{where}, column {quoted(self.columns[column])}" if self.unit == "row" else where


def file_name(path: str) -> str:
    return "standard input" if path == "-" else printable(path)


def read_file(path: str) -> bytes:
    try:
        if path != "-":
            with open(path, "rb") as file:
                data = file.read(MAX_SUBMISSION_BYTES + 1)
        else:
            data = sys.stdin.buffer.read(MAX_SUBMISSION_BYTES + 1) if sys.stdin else b""
    except OSError as error:
        raise BadInput(f"cannot read {file_name(path)}: {error.strerror}.") from None
    if len(data) > MAX_SUBMISSION_BYTES:
        limit = format_bytes(MAX_SUBMISSION_BYTES)
        raise TooLarge(
            f"{file_name(path)} is larger than {limit}, which is the limit for a submission."
        )
    return data


def read_glob(pattern: str, root: str = ".") -> Rows:
    return glob_rows(pattern, paths.on_disk(pattern, root))


def glob_rows(pattern: str, found: Sequence[str]) -> Rows:
    if not found:
        raise BadInput(f"the glob {quoted(pattern)} matches nothing.")
    numbers = range(1, len(found) + 1)
    return Rows(("path",), [[path] for path in found], quoted(pattern), "match", numbers)


def read_lines(path: str, null: bool = False, read: Callable[[str], bytes] = read_file) -> Rows:
    lines = _read_list(read(path), file_name(path), null, "line", r"\s*" if not null else "")
    spaced = [at for at, (line,) in enumerate(lines.rows) if line.endswith((" ", "\t"))]
    if spaced and not null:
        others = (
            f" The same is true of {counted(len(spaced) - 1, 'more line')}."
            if len(spaced) > 1
            else ""
        )
        lines.warnings.append(
            f"{lines.place(spaced[0], 0)} ends in a space or a tab, which stays in the value: "
            f"{quoted(lines.rows[spaced[0]][0])}.{others}"
        )
    return lines


def read_commands(path: str, null: bool = False) -> Rows:
    return _read_list(read_file(path), file_name(path), null, "command", r"\s*(#[^\n]*)?")


def _read_list(data: bytes, origin: str, null: bool, column: str, skipped: str) -> Rows:
    refuse_compressed(data, origin)
    decoded = None
    if null:
        lines = from_bytes(data).split("\0")
    else:
        # A line is often a file name, so bytes that are not valid Unicode are kept unchanged.
        decoded = decode(data)
        text = decoded.text if decoded else from_bytes(data).removeprefix("\ufeff")
        if "\0" in text:
            line = text.count("\n", 0, text.index("\0")) + 1
            raise BadInput(
                f"{origin}, line {line} contains a NUL byte. If NUL separates the items, add "
                "--null. If the file is UTF-16, save it as UTF-8."
            )
        lines = re.split(r"\r*\n|\r\Z" if "\n" in text else "\r", text)
    is_skipped = re.compile(skipped).fullmatch
    numbers = [number for number, line in enumerate(lines, 1) if not is_skipped(line)]
    if not numbers:
        raise BadInput(f"{origin} has no {column}s.")
    rows = Rows((column,), [[lines[number - 1]] for number in numbers], origin, "line", numbers)
    if not null and decoded is None:
        rows.warnings += _not_unicode(rows)
    return rows


def _not_unicode(rows: Rows) -> Iterator[str]:
    raw = next((at for at, (line,) in enumerate(rows.rows) if _RAW_BYTE.search(line)), None)
    if raw is not None:
        yield (
            f"{rows.origin} is not UTF-8, so jobs get its bytes unchanged. For example, line "
            f"{rows.numbers[raw]} is {quoted(rows.rows[raw][0])}. Save the list as UTF-8, unless "
            "those are the exact bytes of a file name."
        )


def read_values(text: str) -> Rows:
    r"""Parse `name=a,b,c`, where `\,` is a comma inside a value."""
    name, equals, listed = from_system(text).partition("=")
    if not equals:
        raise BadInput(f"{quoted(text)} must be a name and its values, like size=1,2,3.")
    return listed_values(name, word_lists.split_at_commas(listed))


def listed_values(name: str, values: Sequence[str]) -> Rows:
    if not name.isidentifier():
        raise BadInput(
            f"{quoted(name)} cannot be the name of a placeholder. The name must be {WORD_RULE}."
        )
    if not values:
        raise BadInput(f"{quoted(name)} has no values.")
    rows = [[value] for value in values]
    return Rows((name,), rows, f"the values of {name}", "value", range(1, len(rows) + 1))
