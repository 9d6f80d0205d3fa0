"""Interpret the values that jobs return, which are always stored as text."""

import re
from collections.abc import Mapping
from decimal import Decimal

Cell = str | int | float | None
"""One job's value in one column of a table. It is None if the job has no such value."""
RETURN_VARIABLE = "SUREFOOT_RETURN"
_NUMBER = re.compile(r"(?ai)[-+]?(?:(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d{1,9})?|inf|infinity|nan)")


def number_in(text: str) -> Decimal | None:
    """Return the number that a value spells, which may be NaN, or None if it is other text."""
    text = text.strip()
    return Decimal(text) if len(text) < 1000 and _NUMBER.fullmatch(text) else None


def sort_value(cell: Cell) -> Decimal | str | None:
    """Return the number or the text by which a cell is sorted, or None if it is empty or NaN."""
    if not isinstance(cell, str):
        return None if cell is None else Decimal(cell)
    number = number_in(cell)
    if number is None:
        return cell or None
    return None if number.is_nan() else number


def progress_of(returns: Mapping[str, str]) -> float | None:
    """Return the value `progress`, if it is a number from 0 to 1."""
    number = number_in(returns.get("progress", ""))
    return float(number) if number is not None and number.is_finite() and 0 <= number <= 1 else None


def format_progress(progress: float) -> str:
    """Format a percentage. It is rounded down, so that 100% means finished."""
    return f"{int(round(100 * progress, 6))}%"
