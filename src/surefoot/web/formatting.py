"""Format numbers and users' text for a page."""

import re
from collections.abc import Mapping
from datetime import UTC, datetime
from urllib.parse import quote

from markupsafe import Markup
from msgspec.structs import asdict

from surefoot.protocol.states import JobState, Reason
from surefoot.protocol.views import Counts, JobView, Status
from surefoot.spec.money import format_money
from surefoot.spec.text import from_bytes, in_shell_quotes, printable, shell_word
from surefoot.web.value_filter import PLAIN_NAME

ORDER = ("succeeded", "failed", "cancelled", "skipped", "omitted", "running", "ready", "waiting")
_OMISSIONS = {
    Reason.OMITTED: "omitted by a user",
    Reason.CONDITION_FALSE: "the step's condition is false",
    Reason.UPSTREAM_OMITTED: "a required job was omitted",
    Reason.NO_ROWS: "the step has no items",
    Reason.ITEM_NOT_MADE: "the item's file was not made",
    Reason.NO_ITEMS: "there is no item",
}
_ESCAPES = re.compile(r"\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b\n]*(?:\x07|\x1b\\))")
_NOT_LAYOUT = re.compile(r"[^\n\t]+")


def plain(text: str) -> str:
    """Escape characters that could reorder a line or fail to encode. Keep newlines and tabs."""
    return text if text.isprintable() else _NOT_LAYOUT.sub(lambda m: printable(m[0]), text)


def capitalised(sentence: str) -> str:
    """Start a sentence with a capital, unless its first word may be a file's name."""
    if not sentence.partition(" ")[0].isalpha():
        return sentence
    return sentence[:1].upper() + sentence[1:]


def as_on_a_terminal(data: bytes) -> str:
    """Decode a log without its colours, and keep only the last version of an overwritten line."""
    lines = _ESCAPES.sub("", from_bytes(data)).split("\n")
    return "\n".join(line.rstrip("\r").rpartition("\r")[2] for line in lines)


def tally(counts: Counts) -> list[tuple[str, int]]:
    found = asdict(counts)
    return [(state, found[state]) for state in ORDER if found[state]]


def main_state(counts: Counts) -> str:
    """Summarise some jobs with one state, the one that most needs attention."""
    order = (
        "failed",
        "running",
        "ready",
        "waiting",
        "cancelled",
        "skipped",
        "succeeded",
        "omitted",
    )
    return next((state for state in order if getattr(counts, state)), "succeeded")


def values(named: Mapping[str, str]) -> str:
    """Write a job's values in full, in a form that `value_filter` and a shell can read."""
    return " ".join(_condition(name, each) for name, each in named.items())


def _condition(name: str, value: str) -> str:
    if not re.fullmatch(PLAIN_NAME, name):
        return in_shell_quotes(f"{name}={value}")
    # In a filter, a bare comma before the next name only separates the two conditions.
    return f"{name}={in_shell_quotes(value) if value.endswith(',') else shell_word(value)}"


def address_in_words(address: str) -> str:
    return address if "/" in address else f"batch {address}"


def omission_in_words(reason: Reason) -> str:
    return _OMISSIONS.get(reason) or reason.replace("_", " ")


def reason_in_words(job: JobView) -> str:
    """Say in a few words why a job is in its state, unless the state says it all."""
    if job.reason is None:
        return ""
    if job.state is JobState.OMITTED:
        return omission_in_words(job.reason)
    words = "" if job.reason.value == job.state.value else job.reason.replace("_", " ")
    if job.result and job.reason in (Reason.EXIT_CODE, Reason.SIGNAL):
        return f"{words} {job.result.exit_code or job.result.signal}"
    return words


def groups(status: Status) -> list[str]:
    """List the groups inside a batch or a group. The step `a.b.c` is in `a` and in `a.b`."""
    depth = len(status.address.split("/")[1].split(".")) if "/" in status.address else 0
    names = (step.name.split(".") for step in status.steps)
    found = (".".join(name[:end]) for name in names for end in range(depth + 1, len(name)))
    return list(dict.fromkeys(found))


def money(millionths: int) -> str:
    """Format an amount of money. A small amount keeps two significant digits."""
    if millionths >= 100_000:
        return f"{millionths / 1e6:,.2f}"
    return format_money(round(millionths, 2 - len(str(millionths))))


def rate(jobs_per_second: float) -> str:
    units = (("second", 1), ("minute", 60), ("hour", 3600))
    unit, seconds = next((u for u in units if jobs_per_second * u[1] >= 1), ("day", 86400))
    jobs = jobs_per_second * seconds
    return f"{jobs:,.{int(jobs < 10)}f} {'an' if unit == 'hour' else 'a'} {unit}"


def moment(seconds: float) -> Markup:
    """Format a time in UTC. The dashboard's script converts it to the reader's time zone."""
    at = datetime.fromtimestamp(seconds, UTC)
    return Markup('<time datetime="{:%Y-%m-%dT%H:%M:%SZ}">{:%Y-%m-%d %H:%M:%S} UTC</time>').format(
        at, at
    )


def file_name(path: str) -> str:
    """Return the last part of a path, quoted for use in a query string."""
    return quote(path.rpartition("/")[2], errors="replace")
