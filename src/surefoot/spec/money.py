"""Parse and format money, in millionths of a unit, and the UTC days and periods of budgets."""

import re
from datetime import date
from typing import Literal

from surefoot.errors import BadInput
from surefoot.spec.text import quoted

Period = Literal["day", "week", "month", "total"]
MAX_PRICE_MILLIONTHS = 10**13
MAX_BUDGET_MILLIONTHS = 10**18
DAY_SECONDS = 86400
_FIRST_DAY = date(1970, 1, 1).toordinal()


def parse_money(text: str, what: str = "a price", most: int = MAX_PRICE_MILLIONTHS) -> int:
    match = re.fullmatch(r"([0-9]{1,18})(?:\.([0-9]{1,6}))?", text.strip())
    if not match:
        raise BadInput(f"{quoted(text)} is not {what}. Write it like 1.20, with up to 6 decimals.")
    if (millionths := int(match[1]) * 10**6 + int((match[2] or "").ljust(6, "0"))) > most:
        raise BadInput(f"{quoted(text)} is too large: {what} can be at most {most // 10**6:,}.")
    return millionths


def format_money(millionths: int) -> str:
    """Format an amount exactly, with at least two decimal places."""
    whole, part = divmod(millionths, 10**6)
    return f"{whole}.{f'{part:06d}'.rstrip('0'):0<2}"


def day_of(seconds: float) -> int:
    return int(seconds // DAY_SECONDS)


def format_day(day: int) -> str:
    return date.fromordinal(_FIRST_DAY + day).isoformat()


def parse_day(text: str, today: int) -> int:
    """Read a date, `today`, `yesterday`, or a number of days ago such as `7d`."""
    if text in ("today", "yesterday"):
        return today if text == "today" else today - 1
    if re.fullmatch(r"[0-9]{1,4}d", text):
        return today - int(text[:-1])
    try:
        return date.fromisoformat(text).toordinal() - _FIRST_DAY
    except ValueError:
        raise BadInput(
            f"{quoted(text)} is not a date. Write it like 2026-03-01, today, yesterday or 7d."
        ) from None


def first_day_of(period: Period, day: int) -> int:
    """Return the first day of the period that contains `day`. A week starts on Monday."""
    today = date.fromordinal(_FIRST_DAY + day)
    return day - {"day": 0, "week": today.weekday(), "month": today.day - 1, "total": day}[period]
