"""The `user` commands."""

import click

from surefoot.cli import display
from surefoot.cli.options import json_flag
from surefoot.client.api import Client
from surefoot.errors import BadInput
from surefoot.protocol import codec
from surefoot.protocol.logins import NameBinding, NewBinding
from surefoot.protocol.users import UserChange, UserView
from surefoot.spec.unix_accounts import parse_account_holder
from surefoot.spec.user_names import SOCKET_USER, parse_user_name

_TIMEOUT_SECONDS = 30.0


@click.group()
def user() -> None:
    """List users, and choose the Unix accounts under which their jobs run."""


def _users(client: Client) -> list[UserView]:
    return client.connection.get("/v1/users", list[UserView], _TIMEOUT_SECONDS)


@user.command("set")
@click.argument("name")
@click.option("--account", metavar="UNIX_NAME", help="Run the user's jobs under this account.")
@click.option("--no-account", is_flag=True, help="Take the user's account away.")
@json_flag
def _set(name: str, account: str | None, no_account: bool, as_json: bool) -> None:
    """Give a user a Unix account, or take it away.

    The account counts on agents that have --run-as-submitter. The change applies to every job that
    has not started yet. The user of the server's own socket is named '(owner)'.
    """
    if (account is not None) == no_account:
        raise BadInput("give either --account UNIX_NAME or --no-account.")
    path, body = f"/v1/users/{parse_account_holder(name)}", [codec.encode(UserChange(account))]
    client = Client()
    is_known = name == SOCKET_USER or any(each.name == name for each in _users(client))
    view = client.connection.post(path, UserView, body)
    if not is_known:
        display.note(f"{name} has no token and no project yet. Check the spelling of the name.")
    if as_json:
        display.print_json(view)
    elif view.account:
        print(f"the user {view.name} has the Unix account {view.account}.")
    else:
        print(f"the user {view.name} has no Unix account.")


@user.command("bind")
@click.argument("name")
@click.argument("subject")
@json_flag
def _bind(name: str, subject: str, as_json: bool) -> None:
    """Let a person at the identity provider sign in under a name.

    SUBJECT is the provider's id for the person, which a refused sign-in shows. Whoever had the
    name before is signed out, and loses the name.
    """
    path, body = f"/v1/users/{parse_user_name(name)}/bind", [codec.encode(NewBinding(subject))]
    bound = Client().connection.post(path, NameBinding, body)
    if as_json:
        display.print_json(bound)
    else:
        print(f"the subject {bound.subject} of {bound.issuer} now signs in as {bound.user}.")


@user.command("list")
@json_flag
def _list(as_json: bool) -> None:
    """List the users who have a token, a project or an account."""
    views = _users(Client())
    rows = ((view.name, view.account or "-") for view in views)
    display.print_listing(views, as_json, ("USER", "ACCOUNT"), rows)
