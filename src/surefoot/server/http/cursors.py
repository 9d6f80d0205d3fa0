"""Parse the cursors with which clients ask for the next page of a list."""

from surefoot.errors import BadInput
from surefoot.spec.text import quoted


def invalid_cursor(cursor: str) -> BadInput:
    return BadInput(
        f"the cursor {quoted(cursor)} is not valid. Use the one from the previous page."
    )


def parse_cursor(cursor: str, length: int) -> list[int]:
    """Split a cursor into `length` numbers. An empty cursor means the first page."""
    numbers = cursor.split(".") if cursor else ["0"] * length
    if len(numbers) != length or not all(n.isdecimal() and len(n) < 18 for n in numbers):
        raise invalid_cursor(cursor)
    return [int(number) for number in numbers]
