"""The commands for single sign-on: `login` and `logout`."""

import os
from contextlib import suppress

import click

from surefoot.cli import display
from surefoot.cli.options import json_flag
from surefoot.client import stored_login
from surefoot.client.login import DeviceFlow, parse_fingerprint, revoke
from surefoot.client.server_choice import named_server
from surefoot.client.stored_login import StoredLogin
from surefoot.errors import BadInput, SurefootError, Unauthenticated, Unavailable
from surefoot.home import Home
from surefoot.protocol.access import Token
from surefoot.protocol.logins import CompletedLogin
from surefoot.spec.text import printable


@click.command()
@click.argument("url", required=False)
@click.option(
    "--fingerprint",
    metavar="SHA256",
    help="Trust the server's certificate if it has this fingerprint. An admin can see it with "
    "surefoot server status.",
)
@json_flag
def login(url: str | None, fingerprint: str | None, as_json: bool) -> None:
    """Sign in to a shared server, with single sign-on.

    The command prints a link, which you can open on any computer. Later commands and the Python
    client then use that server. The default for URL is SUREFOOT_SERVER, or else the server of your
    last login.
    """
    home = Home.from_environment()
    before = _readable_login(home)
    url = url or named_server() or (before.server if before else None)
    if not url:
        raise BadInput("give the server's address, like surefoot login https://head:7420")
    if fingerprint is not None:
        fingerprint = parse_fingerprint(fingerprint)
    elif before and before.is_for(url):
        fingerprint = _token_of(before).fingerprint
    flow = DeviceFlow(url, fingerprint)
    home.create()
    begun = flow.begin()
    link = printable(begun.verification_uri_complete or begun.verification_uri)
    display.note(
        f"to sign in, open this link, and confirm the code {printable(begun.user_code)}:\n  {link}"
    )
    done = flow.wait(begun)
    stored_login.save(home, stored := flow.to_store(done))
    _print_login(stored.server, done, as_json)
    if os.environ.get("SUREFOOT_SERVER") and not _variables_choose(stored):
        display.note("commands use this login only after: unset SUREFOOT_SERVER SUREFOOT_TOKEN")
    # An earlier token for the same server stays valid, because a running command may be using it.
    if before and not before.is_for(url):
        with suppress(SurefootError):
            revoke(before)
        display.note(f"this replaces your login to {before.server}.")


def _readable_login(home: Home) -> StoredLogin | None:
    with suppress(Unauthenticated):
        return stored_login.load(home)
    return None


def _token_of(stored: StoredLogin) -> Token:
    token = Token.parse(stored.token)
    assert token
    return token


def _variables_choose(stored: StoredLogin) -> bool:
    addresses = named_server()
    if not addresses or os.environ.get("SUREFOOT_TOKEN"):
        return False
    with suppress(BadInput):
        return stored.is_for(addresses)
    return False


def _print_login(server: str, done: CompletedLogin, as_json: bool) -> None:
    if as_json:
        shown = ("user", "role", "projects", "expires_at")
        display.print_json({"server": server, **{name: getattr(done, name) for name in shown}})
        return
    until = display.clock_time(done.expires_at)
    print(f"Signed in to {server} as {printable(done.user)} ({done.role}), until {until}.")
    if done.projects:
        projects = ", ".join(f"{project} ({role})" for project, role in done.projects.items())
        print(f"Your groups give you these projects: {printable(projects)}.")
    print("Commands now use that server, until you run surefoot logout.")


@click.command()
@json_flag
def logout(as_json: bool) -> None:
    """Revoke the token from surefoot login, and forget it.

    Commands then use your own server again. Your batches go on running.
    """
    home = Home.from_environment()
    stored = _readable_login(home)
    with suppress(FileNotFoundError):
        os.unlink(home.login)
    if stored:
        try:
            revoke(stored)
        except SurefootError as error:
            raise Unavailable(
                f"your login was deleted from this computer, but was not revoked: {error}\n"
                f"  Next, for an admin: surefoot token revoke {_token_of(stored).id}"
            ) from None
    if as_json:
        display.print_json({"server": stored.server if stored else None})
    else:
        print(f"Signed out of {stored.server}." if stored else "You were not signed in.")
