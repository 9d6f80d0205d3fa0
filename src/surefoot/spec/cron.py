"""Compute the times at which a cron expression fires in a time zone."""

import re
from collections.abc import Iterator
from datetime import datetime

from surefoot.errors import BadInput
from surefoot.spec.text import quoted

_ALIASES = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
}


def local_time(at: float, zone: str) -> datetime:
    from zoneinfo import ZoneInfo

    try:
        return datetime.fromtimestamp(at, ZoneInfo(zone))
    except (LookupError, ValueError, OSError):
        raise BadInput(f"{quoted(zone)} is not a time zone. Write it like Europe/Berlin.") from None


def times(cron: str, zone: str, start: float, backwards: bool = False) -> Iterator[float]:
    """Iterate over the times after `start` at which `cron` fires.

    With `backwards`, iterate over the times up to and including `start`, latest first.
    """
    # Imported late to start faster, because most servers have no schedules.
    from cronsim import CronSim, CronSimError

    expression = re.sub("(?i)-sun", "-7", _ALIASES.get(cron.strip(), cron))
    if expression.startswith("@"):
        raise BadInput(
            f"{quoted(cron)} is not a known cron alias. Use one of {', '.join(_ALIASES)}."
        )
    try:
        found = CronSim(expression, local_time(int(start) + backwards, zone), reverse=backwards)
    except (CronSimError, ValueError) as error:
        raise BadInput(
            f"{quoted(cron)} is not a cron expression: {str(error).lower()}. Write it like "
            "'30 2 * * mon-fri'."
        ) from None
    # When daylight saving time ends, one hour repeats. A local time in that hour can be on the
    # wrong side of `start`.
    return (at for at in map(datetime.timestamp, found) if (at <= start) == backwards)
