"""The `secret` commands."""

import sys

import click

from surefoot.cli import display
from surefoot.cli.options import json_flag, project_option
from surefoot.client.api import Client
from surefoot.protocol import codec
from surefoot.protocol.projects import NewSecret, SecretView
from surefoot.spec.limits import MAX_SECRET_BYTES
from surefoot.spec.settings import parse_secret_name
from surefoot.spec.text import printable, to_bytes


@click.group()
def secret() -> None:
    """Manage a project's secrets, such as passwords.

    A step receives only the secrets that it names.
    """


def _print(view: SecretView, done: str, as_json: bool) -> None:
    if as_json:
        display.print_json(view)
    else:
        print(f"the secret {view.name} of project {view.project} was {done}.")


@secret.command("set")
@click.argument("name")
@project_option
@json_flag
def _set(name: str, project: str | None, as_json: bool) -> None:
    """Set a secret from standard input.

    One trailing newline is removed. The value cannot be given as an argument.
    """
    path = f"/v1/secrets/{parse_secret_name(name)}"
    if sys.stdin.isatty():
        value = to_bytes(click.prompt(name, hide_input=True, err=True))
    else:
        value = sys.stdin.buffer.read(MAX_SECRET_BYTES + 3).removesuffix(b"\n").removesuffix(b"\r")
    body = [codec.encode(NewSecret(value))]
    _print(Client().connection.post(path, SecretView, body, project=project), "set", as_json)


@secret.command("list")
@json_flag
def _list(as_json: bool) -> None:
    """List the names of your projects' secrets."""
    views = Client().connection.get("/v1/secrets", list[SecretView], None)
    rows = ((printable(v.project), v.name, v.set_by, display.clock_time(v.set_at)) for v in views)
    display.print_listing(views, as_json, ("PROJECT", "SECRET", "SET BY", "SET"), rows)


@secret.command("delete")
@click.argument("name")
@project_option
@json_flag
def _delete(name: str, project: str | None, as_json: bool) -> None:
    """Delete a secret.

    Attempts that already have the secret keep it. Later attempts that need it fail.
    """
    path = f"/v1/secrets/{parse_secret_name(name)}/delete"
    _print(Client().connection.post(path, SecretView, project=project), "deleted", as_json)
