"""Read the hours in which a workstation takes work, and say when they next begin or end.

Hours follow the clock on the wall. On the night of a clock change, `19:00-07:00` is therefore an
hour shorter or longer, and still ends when the clock shows 07:00.
"""

import re
import time
from collections.abc import Iterable, Iterator

from surefoot.errors import BadInput
from surefoot.spec.text import quoted

_DAYS = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")
_DAY_MINUTES = 24 * 60
_WEEK_MINUTES = 7 * _DAY_MINUTES
_FORM = re.compile(r"([a-z][a-z,\s-]*?)?\s*(?:(\d\d?:\d\d)\s*-\s*(\d\d?:\d\d))?", re.ASCII)
_EXAMPLES = 'Write 19:00-07:00, "Mon-Fri 19:00-07:00" or Sat,Sun.'


class Hours:
    """The times of the week, in this machine's time zone, that some windows cover."""

    def __init__(self, windows: Iterable[str]) -> None:
        self._minutes = frozenset(minute for each in windows for minute in _minutes_in(each))

    def include(self, moment: float) -> bool:
        local = time.localtime(moment)
        return local.tm_wday * _DAY_MINUTES + local.tm_hour * 60 + local.tm_min in self._minutes

    def next_start(self, moment: float) -> float:
        """Return the first whole minute after `moment` that is within the hours.

        Only the clock's real readings are tried, so a time that a clock change skips is never
        the answer.
        """
        start = moment - moment % 60 + 60
        while not self.include(start):
            start += 60
        return start


def _minutes_in(window: str) -> Iterator[int]:
    """Yield the minutes of the week in one window. Its days are those on which it begins."""
    match = _FORM.fullmatch(window.strip().lower())
    if not match or not any(match.groups()):
        raise BadInput(f"{quoted(window)} is not a range of hours. {_EXAMPLES}")
    days, first, last = match.groups()
    start, end = (_minute_of_day(first), _minute_of_day(last)) if first else (0, _DAY_MINUTES)
    start %= _DAY_MINUTES
    if start == end:
        raise BadInput(
            f"{quoted(window)} starts and ends at the same time. For whole days, name only the "
            "days, such as Sat,Sun."
        )
    if end < start:
        end += _DAY_MINUTES
    for day in _days_in(days or "mon-sun"):
        for minute in range(start, end):
            yield (day * _DAY_MINUTES + minute) % _WEEK_MINUTES


def _minute_of_day(text: str) -> int:
    hour, minute = map(int, text.split(":"))
    if minute > 59 or hour * 60 + minute > _DAY_MINUTES:
        raise BadInput(f"{text} is not a time of day. Times go from 00:00 to 24:00.")
    return hour * 60 + minute


def _days_in(text: str) -> Iterator[int]:
    for part in text.split(","):
        names = part.split("-", 1)
        first, last = _day_number(names[0]), _day_number(names[-1])
        for offset in range((last - first) % 7 + 1):
            yield (first + offset) % 7


def _day_number(name: str) -> int:
    name = name.strip()
    for number, day in enumerate(_DAYS):
        if len(name) >= 3 and day.startswith(name):
            return number
    raise BadInput(f"{quoted(name)} is not a day of the week. {_EXAMPLES}")
