"""Decide which server a command talks to, and with which token.

`SUREFOOT_SERVER` comes first, then the login that `surefoot login` has stored, and then the user's
own server. Every command imports this module, so it must stay quick to import.
"""

import os

from surefoot.home import Home

OWN_SERVER = "local"
"""The value of `SUREFOOT_SERVER` that chooses the user's own server, despite a stored login."""


def named_server() -> str | None:
    """Return the addresses in `SUREFOOT_SERVER`, if that variable names a remote server."""
    addresses = os.environ.get("SUREFOOT_SERVER")
    return addresses if addresses and addresses != OWN_SERVER else None


def uses_login(home: Home) -> bool:
    """Return whether the stored login chooses the server."""
    return not os.environ.get("SUREFOOT_SERVER") and os.path.exists(home.login)


def is_remote() -> bool:
    return named_server() is not None or uses_login(Home.from_environment())


def use_own_server() -> None:
    """Make this process, and the processes that it starts, talk to the user's own server."""
    os.environ["SUREFOOT_SERVER"] = OWN_SERVER
