"""Sign in to a server with the device flow, and sign out again.

The client talks only to the Surefoot server, which talks to the identity provider.
"""

import re
import ssl
import time
from contextlib import suppress
from hashlib import sha256

from surefoot.client.stored_login import StoredLogin
from surefoot.errors import BadInput, Unauthenticated, Unavailable
from surefoot.protocol import codec
from surefoot.protocol.access import Token, TokenView
from surefoot.protocol.logins import CompletedLogin, DeviceLogin, LoginPoll, LoginProgress
from surefoot.spec.text import quoted, shell_word
from surefoot.transport.connection import Connection
from surefoot.transport.remote import RemoteConnector
from surefoot.transport.servers import Servers, describe_network_error

_CONNECT_SECONDS, _RECONNECT_SECONDS = 3.0, 60.0
# This is longer than the server waits for the provider.
_REPLY_SECONDS = 40.0
_SLOW_DOWN_SECONDS = 5.0
_SHORTEST_INTERVAL_SECONDS = 0.1


def parse_fingerprint(text: str) -> str:
    """Accept a SHA-256 as Surefoot prints it, or with colons as `openssl x509` prints it."""
    if not re.fullmatch(r"[0-9a-f]{64}", fingerprint := text.replace(":", "").lower()):
        raise BadInput(f"the fingerprint {quoted(text)} must be 64 hexadecimal digits.")
    return fingerprint


class DeviceFlow:
    """One run of `surefoot login`. `fingerprint` is that of a certificate that the user trusts."""

    def __init__(self, addresses: str, fingerprint: str | None) -> None:
        self._servers = Servers(addresses, Token("", "", fingerprint))
        self.server = ",".join(address.url() for address in self._servers.addresses)
        connector = RemoteConnector(self._servers, _CONNECT_SECONDS, _RECONNECT_SECONDS)
        connector.authorization = None
        self._connection = Connection(connector)

    def begin(self) -> DeviceLogin:
        with suppress(OSError):  # The request below reports a server that cannot be reached.
            self._check_certificate()
        try:
            return self._connection.post("/v1/login", DeviceLogin, (), _REPLY_SECONDS)
        except Unauthenticated:
            raise Unavailable(
                f"{self.server} runs a version of Surefoot that has no single sign-on. Use a token "
                "from an admin instead, in SUREFOOT_TOKEN."
            ) from None

    def _check_certificate(self) -> None:
        """Refuse an unknown certificate, because nothing yet shows that it is the server's."""
        servers = self._servers
        address = servers.current
        try:
            servers.connect(address).close()
        except ssl.SSLCertVerificationError as error:
            shown = sha256(servers.certificate_at(address)).hexdigest()
            cause = describe_network_error(error).rstrip(".")
            if servers.token.fingerprint:
                cause = f"you expected the fingerprint {servers.token.fingerprint}"
            raise Unavailable(
                f"cannot trust {address.url()}: {cause}.\n"
                f"  Its certificate has the fingerprint {shown}.\n"
                "  An admin can see the true fingerprint with surefoot server status. If the "
                f"two match:\n  surefoot login {shell_word(self.server)} --fingerprint {shown}"
            ) from None

    def wait(self, begun: DeviceLogin) -> CompletedLogin:
        """Poll until the user has confirmed the sign-in at the provider."""
        deadline = time.monotonic() + begun.expires_in
        interval = max(begun.interval, _SHORTEST_INTERVAL_SECONDS)
        body = [codec.encode(LoginPoll(begun.device_code))]
        while time.monotonic() < deadline:
            time.sleep(interval)
            progress = self._connection.post("/v1/login/poll", LoginProgress, body, _REPLY_SECONDS)
            if progress.login:
                return progress.login
            if progress.slow_down:
                interval += _SLOW_DOWN_SECONDS
        raise Unauthenticated("the sign-in's code expired before it was confirmed. Start again.")

    def to_store(self, login: CompletedLogin) -> StoredLogin:
        """Add the trusted fingerprint to the token, so that later commands check it too."""
        if not (token := Token.parse(login.token)):
            raise Unavailable(f"{self.server} did not send a valid token.")
        token = token._replace(fingerprint=self._servers.token.fingerprint)
        return StoredLogin(self.server, login.user, str(token))


def revoke(login: StoredLogin) -> None:
    """Revoke a login's token at its own server, unless the token has already ended."""
    servers = Servers(login.server, login.token)
    connection = Connection(RemoteConnector(servers, _CONNECT_SECONDS, _CONNECT_SECONDS))
    with suppress(Unauthenticated):
        connection.post("/v1/logout", TokenView)
