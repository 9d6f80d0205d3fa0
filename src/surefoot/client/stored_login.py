"""Keep the token from `surefoot login` in a private file, with the server that it belongs to."""

import os
import sys
from functools import cache

import msgspec

from surefoot.errors import Unauthenticated, Unavailable
from surefoot.home import Home
from surefoot.protocol import codec
from surefoot.protocol.access import Token
from surefoot.storage.local import files
from surefoot.transport.servers import Servers, parse_addresses


class StoredLogin(msgspec.Struct, frozen=True):
    """The contents of the file."""

    server: str
    """The addresses of the server and of its standbys, separated by commas."""
    user: str
    token: str

    def is_for(self, addresses: str) -> bool:
        """Return whether the token may be sent to every one of these addresses."""
        return set(parse_addresses(addresses)) <= set(parse_addresses(self.server))


def load(home: Home) -> StoredLogin | None:
    try:
        with open(home.login, "rb") as file:
            login = codec.decode(file.read(), StoredLogin)
        if Token.parse(login.token):
            return login
    except (FileNotFoundError, NotADirectoryError):
        return None
    except OSError as error:
        raise Unavailable(f"cannot read your login in {home.login}: {error.strerror}.") from None
    except (msgspec.DecodeError, UnicodeError):
        pass
    raise Unauthenticated(f"your login in {home.login} is damaged. Next: surefoot logout")


def save(home: Home, login: StoredLogin) -> None:
    draft = os.fsencode(f"{home.login}.{os.urandom(4).hex()}")
    files.write(draft, [codec.encode(login)], 0o600)
    files.sync(draft)
    os.rename(draft, home.login)


def servers_for(home: Home, addresses: str | None) -> Servers:
    """Choose the token for the addresses in `SUREFOOT_SERVER`, or else use the stored login.

    The stored token goes only to the server that gave it. `SUREFOOT_TOKEN` goes only to
    `SUREFOOT_SERVER`, because nothing says that it was meant for the stored login's server.
    """
    token = os.environ.get("SUREFOOT_TOKEN", "")
    if addresses and token:
        return Servers(addresses, token)
    login = load(home)
    if login is None:
        return Servers(addresses or "", token)
    if addresses and not login.is_for(addresses):
        raise Unauthenticated(
            f"SUREFOOT_TOKEN is not set, and your login is for {login.server}, and not for "
            f"SUREFOOT_SERVER. Next: surefoot login {addresses}"
        )
    if not addresses:
        _name_server_if_surprising(home.path, login, bool(token))
    return Servers(addresses or login.server, login.token)


@cache
def _name_server_if_surprising(home_path: str, login: StoredLogin, has_unused_token: bool) -> None:
    """Say once which server is used, if the user may have another server or token in mind."""
    message = f"surefoot: using {login.server} as {login.user}"
    if has_unused_token:
        print(f"{message}. SUREFOOT_TOKEN needs SUREFOOT_SERVER too.", file=sys.stderr)
    elif os.path.exists(Home(home_path).location) and sys.stderr and sys.stderr.isatty():
        print(f"{message}, and not your own server.", file=sys.stderr)
