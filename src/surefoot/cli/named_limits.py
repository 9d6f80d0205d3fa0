"""The `limit` commands."""

import click

from surefoot.cli import display
from surefoot.cli.options import json_flag
from surefoot.client.api import Client
from surefoot.protocol import codec
from surefoot.protocol.projects import (
    LimitChange,
    LimitKind,
    LimitView,
)
from surefoot.spec.settings import parse_name
from surefoot.spec.text import counted

_TIMEOUT_SECONDS = 30.0


@click.group()
def limit() -> None:
    """Manage limits on shared resources, such as licences.

    A limit is counted across all nodes.
    """


def _print_limits(views: list[LimitView], as_json: bool) -> None:
    rows = ((view.name, counted(view.count, view.per), str(view.used)) for view in views)
    display.print_listing(views, as_json, ("LIMIT", "MAXIMUM", "IN USE"), rows)


@limit.command("set")
@click.argument("name")
@click.argument("count", type=click.IntRange(0, 10**9))
@click.option(
    "--per",
    type=click.Choice(["job", "node"]),
    help="What the limit counts. With node, all the jobs on one node share one unit.",
)
@json_flag
def _set_limit(name: str, count: int, per: LimitKind | None, as_json: bool) -> None:
    """Create or change a limit.

    Jobs that are already running continue.
    """
    body = codec.encode(LimitChange(count, per))
    _print_limits(
        [Client().connection.post(f"/v1/limits/{parse_name(name)}", LimitView, [body])], as_json
    )


@limit.command("list")
@json_flag
def _list_limits(as_json: bool) -> None:
    """List limits, and how much of each is in use."""
    _print_limits(Client().connection.get("/v1/limits", list[LimitView], _TIMEOUT_SECONDS), as_json)


@limit.command("delete")
@click.argument("name")
@json_flag
def _delete_limit(name: str, as_json: bool) -> None:
    """Delete a limit.

    A limit cannot be deleted while an unfinished step needs it.
    """
    view = Client().connection.post(f"/v1/limits/{parse_name(name)}/delete", LimitView)
    if as_json:
        display.print_json(view)
    else:
        print(f"limit {name} was deleted.")
