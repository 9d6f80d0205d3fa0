"""API types for the destinations of notifications. None of them has a destination's URL."""

import msgspec


class DestinationView(msgspec.Struct):
    """A name that `notify` accepts, or a pattern of mail addresses that it accepts."""

    name: str
    is_mail_pattern: bool


class TestMessage(msgspec.Struct, forbid_unknown_fields=True):
    """A request to send a test message."""

    to: str


class TestResult(msgspec.Struct):
    """Whether a test message was accepted."""

    to: str
    failure: str | None
