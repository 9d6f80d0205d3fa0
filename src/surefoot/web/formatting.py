"""How figures and users' text are written on a page."""

import re
from collections.abc import Mapping
from datetime import UTC, datetime
from urllib.parse import quote

from markupsafe import Markup, escape
from msgspec.structs import asdict

from surefoot.protocol.views import Counts
from surefoot.spec.money import format_money
from surefoot.spec.text import from_bytes, printable, shell_word, shortened

ORDER = ("succeeded", "failed", "cancelled", "skipped", "running", "ready", "waiting")
_ESCAPES = re.compile(r"\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b\n]*(?:\x07|\x1b\\))")
_NOT_LAYOUT = re.compile(r"[^\n\t]+")


def plain(text: str) -> str:
    """Show what could reorder a line, or fail to encode. Line ends and tabs stay."""
    return text if text.isprintable() else _NOT_LAYOUT.sub(lambda m: printable(m[0]), text)


def as_on_a_terminal(data: bytes) -> str:
    """Without colours, and with only the last state of a line that was written over."""
    lines = _ESCAPES.sub("", from_bytes(data)).split("\n")
    return "\n".join(line.rstrip("\r").rpartition("\r")[2] for line in lines)


def tally(counts: Counts) -> list[tuple[str, int]]:
    found = asdict(counts)
    return [(state, found[state]) for state in ORDER if found[state]]


def main_state(counts: Counts) -> str:
    """Of some jobs, as one word. What most needs a look comes first."""
    order = ("failed", "running", "ready", "waiting", "cancelled", "skipped")
    return next((state for state in order if getattr(counts, state)), "succeeded")


def values(named: Mapping[str, str]) -> str:
    return shortened(" ".join(f"{name}={shell_word(each)}" for name, each in named.items()), 160)


def money(millionths: int) -> str:
    """A small sum keeps two figures."""
    if millionths >= 100_000:
        return f"{millionths / 1e6:,.2f}"
    return format_money(round(millionths, 2 - len(str(millionths))))


def rate(jobs_per_second: float) -> str:
    units = (("second", 1), ("minute", 60), ("hour", 3600))
    unit, seconds = next((u for u in units if jobs_per_second * u[1] >= 1), ("day", 86400))
    jobs = jobs_per_second * seconds
    return f"{jobs:,.{int(jobs < 10)}f} {'an' if unit == 'hour' else 'a'} {unit}"


def moment(seconds: float) -> Markup:
    """In UTC. The dashboard's script puts it in the reader's own time."""
    at = datetime.fromtimestamp(seconds, UTC)
    return Markup('<time datetime="{:%Y-%m-%dT%H:%M:%SZ}">{:%Y-%m-%d %H:%M:%S} UTC</time>').format(
        at, at
    )


def file_name(path: str) -> str:
    """For a query string."""
    return quote(path.rpartition("/")[2], errors="replace")


def linked(text: str, batch: int, but: str = "") -> Markup:
    """Make links of the batch's jobs that a sentence names."""
    job = rf"(?<![\w/])(?!{re.escape(but or '?')}\b){batch}/\w[\w.-]*/-?\d+(?![\w/])"
    safe = str(escape(plain(text)))
    return Markup(re.sub(job, r'<a href="/ui/b/\g<0>">\g<0></a>', safe, flags=re.ASCII))
