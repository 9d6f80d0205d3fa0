"""The results of the checks that `doctor` makes."""

from typing import Literal

import msgspec


class Finding(msgspec.Struct):
    """The result of one check. Every warning and every failure has a remedy."""

    check: str
    state: Literal["ok", "warning", "failed"]
    message: str
    remedy: str | None = None


def ok(check: str, message: str) -> Finding:
    return Finding(check, "ok", message)


def warning(check: str, message: str, remedy: str) -> Finding:
    """Report something that works, but less well than a user would expect."""
    return Finding(check, "warning", message, remedy)


def failed(check: str, message: str, remedy: str) -> Finding:
    """Report something that does not work. It gives `doctor` the exit status 1."""
    return Finding(check, "failed", message, remedy)


def failed_with(check: str, error: Exception | str, otherwise: str) -> Finding:
    """Report an error. The remedy is the text after its "Next:", if it has that, or `otherwise`."""
    message, _, remedy = str(error).partition("Next: ")
    return failed(check, message.rstrip(), remedy or otherwise)
