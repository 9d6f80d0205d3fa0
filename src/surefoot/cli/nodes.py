"""The commands that manage nodes and access tokens: `node` and `token`."""

import time

import click

from surefoot.cli import display
from surefoot.cli.options import json_flag
from surefoot.client.api import Client
from surefoot.errors import BadInput
from surefoot.protocol import codec
from surefoot.protocol.access import NewToken, RevokedUser, Token, TokenView, UserRevocation
from surefoot.protocol.capabilities import FIRST_VERSION
from surefoot.protocol.states import Role
from surefoot.protocol.views import NodeEvent, NodeView
from surefoot.spec.text import counted
from surefoot.spec.units import parse_positive_age
from surefoot.spec.user_names import parse_user_name

_node = click.argument("name", metavar="NODE")


@click.group()
def node() -> None:
    """Drain, resume or inspect a node.

    NODE is the id or the name of a node. If several agents have that name, give the id.
    """


def _control_node(name: str, action: str, as_json: bool) -> None:
    view = Client().connection.post(f"/v1/nodes/{name}/{action}", NodeView)
    if as_json:
        display.print_json(view)
    else:
        print(f"node {view.id} is {view.state}, with {counted(view.running, 'job')} running.")
        if view.is_drained and view.when_drained:
            print(f"{view.when_drained}.")


@node.command("drain")
@_node
@json_flag
def _drain(name: str, as_json: bool) -> None:
    """Stop giving new jobs to a node.

    Jobs that are already running on the node finish. A pool then shuts its node down, and
    replaces the node if it needs to.
    """
    _control_node(name, "drain", as_json)


@node.command("resume")
@_node
@json_flag
def _resume(name: str, as_json: bool) -> None:
    """Let a drained or quarantined node take jobs again."""
    _control_node(name, "resume", as_json)


@node.command("logs")
@_node
@json_flag
def _logs(name: str, as_json: bool) -> None:
    """Show a node's history and start-up output.

    This also works for a node that has ended.
    """
    events = Client().connection.get(f"/v1/nodes/{name}/history", list[NodeEvent], None)
    if as_json:
        for event in events:
            display.print_json(event)
    else:
        display.print_events(events)


@click.group()
def token() -> None:
    """Create, list or revoke access tokens.

    Users and agents need a token to reach the server over the network.
    """


@token.command("create")
@click.option("--role", type=click.Choice([role.value for role in Role]), required=True)
@click.option("--user", help="The user that the token belongs to. A node token has none.")
@click.option(
    "--pool",
    help="The pool that a node token enrols nodes in. The default is the pool named default.",
)
@click.option(
    "--expires",
    metavar="DURATION",
    help="How long the token is valid, such as 30d. The default is until it is revoked.",
)
@json_flag
def _create(
    role: str, user: str | None, pool: str | None, expires: str | None, as_json: bool
) -> None:
    """Create a token and print it.

    Save the token now, because it cannot be shown again.
    """
    new = NewToken(Role(role), user, pool, None if expires is None else _parse_lifetime(expires))
    view = Client().connection.post("/v1/tokens", TokenView, [codec.encode(new)])
    if as_json:
        display.print_json(view)
    else:
        print(view.token)
        if view.warning:
            display.note(f"warning: {view.warning}")


def _parse_lifetime(text: str) -> float:
    try:
        return parse_positive_age(text)
    except BadInput as error:
        raise BadInput(f"--expires: {error}") from None


@token.command("list")
@json_flag
def _list(as_json: bool) -> None:
    """List tokens by id, with the number of live nodes that depend on each."""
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
            v.state_at(time.time()),
            str(len(v.nodes)) if v.role is Role.NODE else "",
            display.clock_time(v.expires_at) if v.expires_at else "",
            v.sign_in or "",
        )
        for v in views
    )
    headers = "ID", "ROLE", "USER", "POOL", "CREATED", "STATE", "NODES", "EXPIRES", "SIGN-IN"
    display.print_table(headers, rows)


@token.command("revoke")
@click.argument("id_", metavar="[ID]", required=False)
@click.option("--user", help="Revoke all the tokens of this user, and end their browser sessions.")
@click.option(
    "--if-unused",
    is_flag=True,
    help="Revoke a node token only if no live node depends on it. A user's or an admin's token is "
    "refused, because the server does not track its use.",
)
@json_flag
def _revoke(id_: str | None, user: str | None, if_unused: bool, as_json: bool) -> None:
    """Revoke a token, or all the tokens of a user.

    ID is the token's id or the whole token. The nodes that enrolled with the token end at once,
    and their jobs return to the queue.
    """
    if user is not None:
        if id_ is not None or if_unused:
            raise BadInput("--user cannot be used with a token's ID, or with --if-unused.")
        _revoke_user(parse_user_name(user), as_json)
        return
    if id_ is None:
        raise BadInput("give a token's ID, or --user NAME. Next: surefoot token list")
    whole = Token.parse(id_)
    path, connection = f"/v1/tokens/{whole.id if whole else id_}/revoke", Client().connection
    # A server of release 0.1 would ignore the condition, and revoke the token regardless.
    if if_unused and Client().server().version == FIRST_VERSION:
        raise BadInput("--if-unused needs a newer server than 0.1. Upgrade the server first.")
    view = connection.post(path, TokenView, if_unused=if_unused or None)
    if as_json:
        display.print_json(view)
    else:
        ended = f", and ended {counted(len(view.nodes), 'node')}" if view.nodes else ""
        print(f"revoked the {view.role} token {view.id}{ended}")


def _revoke_user(user: str, as_json: bool) -> None:
    body = [codec.encode(UserRevocation(user))]
    done = Client().connection.post("/v1/tokens/revoke", RevokedUser, body)
    if as_json:
        display.print_json(done)
        return
    print(f"revoked {counted(len(done.tokens), 'token')} of {user}, who is now signed out")
    if done.schedules:
        schedules = ", ".join(done.schedules)
        display.note(f"these schedules submit nothing while {user} has no token: {schedules}.")
    if done.live_batches:
        display.note(
            f"{user} has {counted(len(done.live_batches), 'live batch')}, whose jobs still run. To "
            f"stop them: surefoot cancel --user {user}"
        )
    if done.has_identity:
        display.note(f"{user} can sign in again, unless you remove them at the identity provider.")
