"""The `notify` commands, and the flags that ask for notifications."""

from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import click

from surefoot.cli import display
from surefoot.cli.options import F, json_flag
from surefoot.client.api import Client
from surefoot.errors import BadInput
from surefoot.protocol import codec
from surefoot.protocol.notifications import DestinationView, TestMessage, TestResult
from surefoot.spec.notify import (
    NOBODY,
    Event,
    Notify,
    parse_destination,
    parse_destinations,
    parse_events,
)

T = TypeVar("T")


def notify_options(command: F) -> F:
    to = click.option(
        "--notify",
        multiple=True,
        metavar="DESTINATIONS",
        help="Send notifications to these mail addresses or named destinations, or to none. "
        "surefoot notify list shows what the server allows.",
    )
    on = click.option(
        "--notify-on",
        multiple=True,
        metavar="EVENTS",
        help=f"Notify only of these events: {', '.join(Event)}. The default is all of them.",
    )
    return to(on(command))


def with_notify_flags(before: Notify | None, options: Mapping[str, Any]) -> Notify | None:
    """Apply `--notify` and `--notify-on`. Each replaces its own half of `before`."""
    to = _parsed("--notify", options["notify"], parse_destinations) or (before and before.to)
    on = _parsed("--notify-on", options["notify_on"], parse_events)
    if to == (NOBODY,):
        return None
    if on and not to:
        raise BadInput("--notify-on needs --notify, to say where the messages go.")
    return Notify(to, on or (before.on if before else tuple(Event))) if to else None


def _parsed(flag: str, given: tuple[str, ...], parse: Callable[[list[str]], T]) -> T | None:
    try:
        return parse([word for text in given for word in text.split(",")]) if given else None
    except BadInput as error:
        raise BadInput(f"{flag}: {error}") from None


@click.group()
def notify() -> None:
    """List and test the destinations of notifications."""


@notify.command("list")
@json_flag
def _list(as_json: bool) -> None:
    """List the destinations that the server may notify."""
    views = Client().connection.get("/v1/destinations", list[DestinationView], None)
    rows = ((v.name, "mail addresses" if v.is_mail_pattern else "named") for v in views)
    display.print_listing(views, as_json, ("DESTINATION", "KIND"), rows)
    if not views and not as_json:
        display.note("to add destinations, write them under notifications in config.yaml.")


@notify.command("test")
@click.argument("destination")
@json_flag
@click.pass_context
def _test(ctx: click.Context, destination: str, as_json: bool) -> None:
    """Send a test message to a mail address or a named destination.

    The exit status is 1 if the destination does not accept the message.
    """
    body = [codec.encode(TestMessage(parse_destination(destination)))]
    result = Client().connection.post("/v1/destinations/test", TestResult, body)
    if as_json:
        display.print_json(result)
    elif result.failure:
        display.note(f"{result.to} was not notified: {result.failure}.")
    else:
        print(f"{result.to} has accepted the test message.")
    ctx.exit(1 if result.failure else 0)
