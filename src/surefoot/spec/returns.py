"""Interpret the values that jobs return, which are always stored as text."""

import re
from collections.abc import Mapping
from decimal import Decimal

RETURN_VARIABLE = "SUREFOOT_RETURN"
_NUMBER = r"(?i)[-+]?(?:(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d{1,9})?|inf|infinity|nan)"


def number_in(text: str) -> Decimal | None:
    """Return the number that a value spells, which may be NaN, or None if it is other text."""
    text = text.strip()
    return Decimal(text) if len(text) < 1000 and re.fullmatch(_NUMBER, text, re.ASCII) else None


def progress_of(returns: Mapping[str, str]) -> float | None:
    """Return the value `progress`, if it is a number from 0 to 1."""
    number = number_in(returns.get("progress", ""))
    return float(number) if number is not None and number.is_finite() and 0 <= number <= 1 else None


def format_progress(progress: float) -> str:
    """Format a percentage. It is rounded down, so that 100% means finished."""
    return f"{int(round(100 * progress, 6))}%"
