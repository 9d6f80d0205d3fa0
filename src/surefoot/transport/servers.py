"""The addresses of servers on the network, and which TLS certificates to trust there."""

import copy
import ipaddress
import socket
import ssl
from hashlib import sha256
from typing import NamedTuple
from urllib.parse import urlsplit

from surefoot.errors import BadInput, Unauthenticated
from surefoot.protocol.access import Token
from surefoot.spec.text import quoted

CONNECT_SECONDS = 3.0


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def _bad_address(text: str, problem: str) -> BadInput:
    return BadInput(
        f"{quoted(text)} is not a server's address: {problem}. Write it like https://head:7420."
    )


class ServerAddress(NamedTuple):
    """A server's host and port, and whether to use TLS."""

    host: str
    port: int
    is_secure: bool

    @classmethod
    def parse(cls, text: str) -> "ServerAddress":
        try:
            url = urlsplit(text if "://" in text else f"//{text}")
            host, port = url.hostname, url.port or {"http": 80, "https": 443}.get(url.scheme)
            (host or "").encode("idna")
        except ValueError:
            raise _bad_address(text, "its host or port is not valid") from None
        if url.scheme not in ("", "http", "https"):
            raise _bad_address(text, "its scheme must be https or http")
        if not host:
            raise _bad_address(text, "it has no host")
        if not port:
            raise _bad_address(text, "it has no port")
        if url.path.strip("/"):
            raise _bad_address(text, "it must not have a path")
        if url.scheme == "http" and not is_loopback(host):
            raise BadInput(f"{quoted(text)} would send the token unencrypted. Use https://.")
        return cls(host, port, url.scheme == "https" or not is_loopback(host))

    def url(self, scheme: str = "http") -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        return f"{scheme}{'s' if self.is_secure else ''}://{host}:{self.port}"


class Servers:
    """The addresses to try and the token to use for a remote server.

    The addresses belong to one server, or to a leader and its standbys.
    """

    def __init__(self, addresses: str, token: str) -> None:
        self.addresses = [ServerAddress.parse(each.strip()) for each in addresses.split(",")]
        self.name = ", ".join(address.url() for address in self.addresses)
        parsed = Token.parse(token)
        if parsed is None:
            what = "is not a valid token" if token else "is not set"
            raise Unauthenticated(
                f"SUREFOOT_TOKEN {what}. An admin can create a token with: surefoot token create"
            )
        self.token = parsed
        self._trusted: dict[ServerAddress, ssl.SSLContext] = {}

    @property
    def current(self) -> ServerAddress:
        return self.addresses[0]

    def only(self, address: ServerAddress) -> "Servers":
        one = copy.copy(self)
        one.addresses = [address]
        return one

    def try_last(self, address: ServerAddress) -> None:
        self.addresses = [each for each in self.addresses if each != address] + [address]
        self._trusted.pop(address, None)

    def connect(self, address: ServerAddress) -> socket.socket:
        """Open a connection.

        With TLS, the server's identity is verified before any request is sent.
        """
        context = self.context(address)
        connection = socket.create_connection(address[:2], CONNECT_SECONDS)
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        return (
            context.wrap_socket(connection, server_hostname=address.host) if context else connection
        )

    def context(self, address: ServerAddress) -> ssl.SSLContext | None:
        """Return the TLS context for an address, or None if the address does not use TLS.

        The server's certificate is trusted if the token has its fingerprint. Otherwise the system's
        certificate authorities decide.
        """
        if not address.is_secure:
            return None
        if known := self._trusted.get(address):
            return known
        shown = ssl.PEM_cert_to_DER_cert(
            ssl.get_server_certificate(address[:2], timeout=CONNECT_SECONDS)
        )
        if sha256(shown).hexdigest() == self.token.fingerprint:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
            context.check_hostname = False
            context.load_verify_locations(cadata=shown)
        else:
            context = ssl.create_default_context()
        self._trusted[address] = context
        return context


def describe_network_error(error: OSError) -> str:
    if isinstance(error, ssl.SSLCertVerificationError):
        return f"its certificate is not trusted ({error.verify_message})"
    if isinstance(error, ssl.SSLError):
        return f"the TLS connection failed ({error.reason})"
    return error.strerror or str(error) or "the connection was closed without a reply"
