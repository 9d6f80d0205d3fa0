"""Read a moment in the past as a user writes it: `2h`, `yesterday`, `09:30` or `2026-03-01`."""

import re
from datetime import date, datetime, time, timedelta

from surefoot.errors import BadInput
from surefoot.spec.text import quoted
from surefoot.spec.units import parse_age

_DAYS_AGO = {"today": 0, "yesterday": 1}
_AGE = re.compile(r"[0-9.]+|([0-9.]+ ?(ms|s|m|h|d) ?)+")
_CLOCK_TIME = re.compile(r"(today|yesterday)? ?(?:([0-9]{1,2}):([0-9]{2})(?::([0-9]{2}))?)?")


def parse_moment(text: str, now: float) -> float:
    """Return the moment in seconds since 1970. A date or a time with no zone is in local time."""
    written = text.strip()
    if _AGE.fullmatch(written):
        return now - parse_age(written)
    try:
        moment = _on_calendar(written, date.fromtimestamp(now)).timestamp()
    except (ValueError, OverflowError):
        raise BadInput(
            f"{quoted(text)} is not an age or a time. Write it like 2h, 3d, today, yesterday, "
            "09:30, 'yesterday 18:00', 2026-03-01 or '2026-03-01 18:00'."
        ) from None
    if moment > now:
        raise BadInput(
            f"{quoted(text)} is in the future. Give a time that has passed, such as "
            "'yesterday 18:00'."
        )
    return moment


def _on_calendar(written: str, today: date) -> datetime:
    match = _CLOCK_TIME.fullmatch(written.lower())
    if not written or not match:
        return datetime.fromisoformat(written)
    day, hour, minute, second = match.groups()
    # Count calendar days, because a day on which the clocks change is not 24 hours long.
    return datetime.combine(
        today - timedelta(days=_DAYS_AGO[day or "today"]),
        time(int(hour or 0), int(minute or 0), int(second or 0)),
    )
