"""Write a notification, short enough for a phone.

A message quotes no command, item or log line, because those may hold secrets. The users' text that
it does quote, such as a batch's name, must stay text in a mail header and in a chat.
"""

import re
from collections.abc import Sequence
from typing import Literal, NamedTuple

import msgspec

from surefoot.protocol.views import Status, Why
from surefoot.spec.notify import Event
from surefoot.spec.redaction import redacted
from surefoot.spec.text import counted, printable, shortened
from surefoot.spec.units import format_seconds

Tone = Literal["info", "success", "warning", "failure"]
_CAUSES_SHOWN = 3
_NAME_CHARACTERS = 60
_LINE_CHARACTERS = 400
# Chat services build mentions, links and HTML from these. Each is replaced by a look-alike, because
# no way of escaping works in every service.
_CHAT_MARKUP = {
    "@": "\N{FULLWIDTH COMMERCIAL AT}",
    "<": "\N{SINGLE LEFT-POINTING ANGLE QUOTATION MARK}",
    ">": "\N{SINGLE RIGHT-POINTING ANGLE QUOTATION MARK}",
    "&": "\N{FULLWIDTH AMPERSAND}",
    "](": "] (",
    "://": "[:]//",
}
_ANY_CHAT_MARKUP = re.compile("|".join(map(re.escape, _CHAT_MARKUP)))


class Message(NamedTuple):
    """The plain text of a notification."""

    title: str
    body: str
    tone: Tone

    def for_chat(self) -> "Message":
        title, body = (
            _ANY_CHAT_MARKUP.sub(lambda found: _CHAT_MARKUP[found[0]], text)
            for text in (self.title, self.body)
        )
        return Message(title, body, self.tone)


def compose(event: Event, status: Status, obstacle: Why | None, awaits_client: bool) -> Message:
    """Describe an event. `awaits_client` means that only a client can publish the outputs."""
    causes = [f"{cause.in_words()}." for cause in status.causes[:_CAUSES_SHOWN]]
    command = f"surefoot why {status.causes[0].example if status.causes else status.id}"
    if obstacle:
        command = obstacle.hint or f"surefoot why {status.id}"
        return _message(status, "is stuck", "warning", [obstacle.message], command)
    if event is Event.FIRST_FAILURE:
        return _message(status, "has a failed job", "failure", causes, command)
    lines = [*causes, f"It took {format_seconds(status.seconds)}."]
    if not causes:
        command = f"surefoot status {status.id}"
    if awaits_client:
        lines.append(f"If no client was waiting, surefoot get {status.id} fetches the outputs.")
    tone: Tone = "failure" if status.counts.failed else "warning" if causes else "success"
    return _message(status, f"has ended: {status.shown_state}", tone, lines, command)


def _message(status: Status, news: str, tone: Tone, lines: Sequence[str], command: str) -> Message:
    name = shortened(redacted(status.name, ()), _NAME_CHARACTERS)
    counts = msgspec.structs.asdict(status.counts)
    tally = ", ".join(f"{count:,} {state}" for state, count in counts.items() if count)
    body = (
        f"{counted(status.total, 'job')}: {tally}.",
        *lines,
        f"Project {status.project}, submitted by {status.owner}.",
        f"Next: {command}",
    )
    # A mail program would decode =?...?= in a subject into any bytes, line breaks included.
    title = _one_line(f"Batch {status.id} ({name}) {news}").replace("=?", "= ?")
    return Message(title, "\n".join(map(_one_line, body)), tone)


def _one_line(text: str) -> str:
    return shortened(printable(redacted(text, ())), _LINE_CHARACTERS)
