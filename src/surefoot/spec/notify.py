"""Parse `notify`: the events of a batch that someone wants to hear of, and where to send them.

A user names a destination and never gives its URL. `spec/destinations.py` has what the names mean.
"""

import re
from collections.abc import Iterable
from enum import StrEnum

import msgspec

from surefoot.errors import BadInput
from surefoot.spec.text import quoted, suggestion

MAX_DESTINATIONS = 20
NOBODY = "none"
NAME = re.compile(r"[a-z0-9][a-z0-9_.-]{0,62}")
# This is narrower than the mail standards allow. Quotes, % and ! can route a message elsewhere.
_ADDRESS = re.compile(r"[a-z0-9_][a-z0-9_.+-]{0,63}@[a-z0-9][a-z0-9.-]{0,252}")


class Event(StrEnum):
    """What a notification reports. `core/notifications/events.py` decides when each happens."""

    FIRST_FAILURE = "first_failure"
    STUCK = "stuck"
    ENDED = "ended"


class Notify(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """A request to send each of these events to each of these destinations."""

    to: tuple[str, ...]
    on: tuple[Event, ...] = tuple(Event)

    def __str__(self) -> str:
        return f"{', '.join(self.to)} on {', '.join(self.on)}"


def is_address(destination: str) -> bool:
    return "@" in destination


def parse_destination(text: str) -> str:
    destination = text.strip().lower()
    if NAME.fullmatch(destination) or _ADDRESS.fullmatch(destination):
        return destination
    # A URL is not repeated, because it may hold a password.
    what = "a URL" if "://" in text else quoted(text)
    raise BadInput(
        f"{what} cannot be notified. Give a mail address, or the name of one of the server's "
        "destinations. Next: surefoot notify list"
    )


def parse_destinations(texts: Iterable[str]) -> tuple[str, ...]:
    destinations = tuple(dict.fromkeys(map(parse_destination, texts)))
    if len(destinations) > MAX_DESTINATIONS:
        raise BadInput(
            f"{len(destinations):,} destinations are named; the limit is {MAX_DESTINATIONS}."
        )
    return destinations


def parse_events(texts: Iterable[str]) -> tuple[Event, ...]:
    names, known = [text.strip() for text in texts], [event.value for event in Event]
    for name in names:
        if name not in known:
            raise BadInput(f"{quoted(name)} is not an event. {suggestion(name, known)}")
    if not names:
        raise BadInput(f"no event is named. The events are: {', '.join(known)}.")
    return tuple(event for event in Event if event in names)
