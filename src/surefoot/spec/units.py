"""Parse and format sizes, durations and counts, such as `4G` and `1h30m`."""

import re
import time

from surefoot.errors import BadInput
from surefoot.spec.text import quoted

_NUMBER = r"(?:[0-9]{1,15}(?:\.[0-9]{0,15})?|\.[0-9]{1,15})"
_BYTES = {"b": 1, "k": 1 << 10, "m": 1 << 20, "g": 1 << 30, "t": 1 << 40, "p": 1 << 50}
_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400}
MAX_BYTES = 1 << 53
MAX_SECONDS = 36500 * 86400


def parse_bytes(text: str) -> int:
    """Parse a size such as `512M`, in which every unit is a power of 1024.

    A number without a unit is rejected, because other tools disagree on its meaning.
    """
    match = re.fullmatch(rf"({_NUMBER}) ?(?:([kmgtp])(?:i?b|i)?|b)", text.strip().lower())
    if not match:
        cause = ", because it has no unit" if re.fullmatch(_NUMBER, text.strip()) else ""
        raise BadInput(f"{quoted(text)} is not a size{cause}. Write it like 512M or 4G.")
    size = round(float(match[1]) * _BYTES[match[2] or "b"])
    if not 0 < size <= MAX_BYTES:
        raise BadInput(f"{quoted(text)} must be more than 0 and at most {format_bytes(MAX_BYTES)}.")
    return size


def parse_seconds(text: str) -> float:
    written = text.strip()
    part = rf"({_NUMBER}) ?(ms|s|m|h|d) ?"
    if re.fullmatch(_NUMBER, written):
        seconds = float(written)
    elif re.fullmatch(f"(?:{part})+", written):
        seconds = sum(float(number) * _SECONDS[unit] for number, unit in re.findall(part, written))
    else:
        raise BadInput(f"{quoted(text)} is not a duration. Write it like 90s, 5m, 2h or 1h30m.")
    if seconds > MAX_SECONDS:
        raise BadInput(f"{quoted(text)} is more than 100 years.")
    return seconds


def parse_positive_seconds(text: str) -> float:
    if seconds := parse_seconds(text):
        return seconds
    raise BadInput(f"{quoted(text)} must be more than 0.")


def parse_age(text: str) -> float:
    """Parse a duration that must have a unit, unless it is zero.

    Otherwise a forgotten unit would turn 90 days of history into 90 seconds.
    """
    if re.fullmatch(_NUMBER, text.strip()) and float(text.strip()):
        raise BadInput(f"{quoted(text)} needs a unit. Write it like 90d or 12h.")
    return parse_seconds(text)


def parse_positive_age(text: str) -> float:
    return parse_age(text) or parse_positive_seconds(text)


def parse_millicpus(text: str, least: int = 1) -> int:
    if not re.fullmatch(_NUMBER, text.strip()):
        raise BadInput(f"{quoted(text)} is not a number of CPUs. Write it like 4 or 0.5.")
    millicpus = round(float(text.strip()) * 1000)
    if not least <= millicpus <= 1_000_000_000:
        raise BadInput(f"{quoted(text)} must be between {least / 1000:g} and 1000000.")
    return millicpus


def parse_integer(text: str, least: int = 0, most: int = 1_000_000_000) -> int:
    if not re.fullmatch(r"[-+]?[0-9]{1,18}", text.strip()):
        raise BadInput(f"{quoted(text)} is not a whole number.")
    if not least <= (number := int(text.strip())) <= most:
        raise BadInput(f"{quoted(text)} must be between {least} and {most}.")
    return number


def parse_switch(text: str) -> bool:
    if text.lower() not in ("true", "false"):
        raise BadInput(f"{quoted(text)} must be true or false.")
    return text.lower() == "true"


def format_bytes(size: int) -> str:
    for unit in "ptgmk":
        if size >= _BYTES[unit]:
            return f"{size / _BYTES[unit]:.1f}".removesuffix(".0") + unit.upper()
    return f"{size}B"


def format_seconds(seconds: float) -> str:
    if 0 < seconds < 0.9995:
        return f"{max(1, round(seconds * 1000))}ms"
    if seconds < 59.95:
        return f"{max(seconds, 0):.1f}".removesuffix(".0") + "s"
    minutes, rest = divmod(round(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    days, hours = divmod(hours, 24)
    if days:
        return f"{days}d{hours}h" if hours else f"{days}d"
    if hours:
        return f"{hours}h{minutes:02d}m" if minutes else f"{hours}h"
    return f"{minutes}m{rest:02d}s" if rest else f"{minutes}m"


def format_time(seconds: float) -> str:
    """Format a moment in UTC, because the server does not know its reader's time zone."""
    return time.strftime("%Y-%m-%d %H:%M:%S UTC", time.gmtime(seconds))


def format_cpus(millicpus: int) -> str:
    return f"{millicpus / 1000:.3f}".rstrip("0").rstrip(".")
