"""Commands about nodes and who may join: `node` and `token`."""

import click

from surefoot.cli import display
from surefoot.cli.options import json_flag
from surefoot.client.api import Client
from surefoot.protocol import codec
from surefoot.protocol.access import NewToken, Token, TokenView
from surefoot.protocol.states import Role
from surefoot.protocol.views import NodeEvent, NodeView
from surefoot.spec.text import counted

_node = click.argument("name", metavar="NODE")


@click.group()
def node() -> None:
    """Drain, resume or look into a node, by its id or name."""


def _steer(name: str, action: str, as_json: bool) -> None:
    view = Client().connection.post(f"/v1/nodes/{name}/{action}", NodeView)
    if as_json:
        display.print_json(view)
    else:
        print(f"node {view.id} is {view.state}, with {counted(view.running, 'job')} running.")


@node.command("drain")
@_node
@json_flag
def _drain(name: str, as_json: bool) -> None:
    """Give a node no more jobs. Those that are running finish."""
    _steer(name, "drain", as_json)


@node.command("resume")
@_node
@json_flag
def _resume(name: str, as_json: bool) -> None:
    """Undo a drain or a quarantine."""
    _steer(name, "resume", as_json)


@node.command("logs")
@_node
@json_flag
def _logs(name: str, as_json: bool) -> None:
    """Show what happened to a node and what its start-up printed, even if it has ended."""
    events = Client().connection.get(f"/v1/nodes/{name}/history", list[NodeEvent], None)
    if as_json:
        for event in events:
            display.print_json(event)
    else:
        display.print_events(events)


@click.group()
def token() -> None:
    """Make, list or revoke the tokens that callers on the network need."""


@token.command("create")
@click.option("--role", type=click.Choice([role.value for role in Role]), required=True)
@click.option("--user", help="Whose it is, for a user or an admin.")
@click.option("--pool", help="The pool that a node token enrols nodes in (default).")
@json_flag
def _create(role: str, user: str | None, pool: str | None, as_json: bool) -> None:
    """Print a new token. It cannot be shown again."""
    view = Client().connection.post(
        "/v1/tokens", TokenView, [codec.encode(NewToken(Role(role), user, pool))]
    )
    if as_json:
        display.print_json(view)
    else:
        print(view.token)


@token.command("list")
@json_flag
def _list(as_json: bool) -> None:
    """List tokens, by their ids."""
    views = Client().connection.get("/v1/tokens", list[TokenView], None)
    if as_json:
        for view in views:
            display.print_json(view)
        return
    rows = (
        (
            v.id,
            v.role,
            v.user or "",
            v.pool or "",
            display.clock_time(v.created_at),
            "revoked" if v.revoked_at else "valid",
        )
        for v in views
    )
    display.print_table(("ID", "ROLE", "USER", "POOL", "CREATED", "STATE"), rows)


@token.command("revoke")
@click.argument("id_", metavar="ID")
@json_flag
def _revoke(id_: str, as_json: bool) -> None:
    """Revoke a token, by its id or in full. Nodes that enrolled with it are cut off."""
    whole = Token.parse(id_)
    view = Client().connection.post(f"/v1/tokens/{whole.id if whole else id_}/revoke", TokenView)
    if as_json:
        display.print_json(view)
    else:
        print(f"revoked the {view.role} token {view.id}")
