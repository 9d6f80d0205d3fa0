"""Choose a forward proxy from `HTTPS_PROXY`, `HTTP_PROXY` and `NO_PROXY`, and connect to it.

A proxy's address may contain a password, so no message here quotes the value of a variable.
"""

import base64
import errno
import ipaddress
import os
import re
import socket
from dataclasses import dataclass, field
from urllib.parse import unquote_to_bytes

from surefoot.spec.hosts import authority, is_loopback

_ADDRESS = re.compile(
    r"(?:(?P<scheme>[a-z0-9]+)://)?(?:(?P<login>.*)@)?"
    r"(?P<host>[\w-]{1,63}(?:\.[\w-]{1,63})*\.?|\[[0-9a-f:.]+\])(?::(?P<port>[0-9]{1,5}))?/?",
    re.IGNORECASE | re.ASCII,
)
_QUESTION_SECONDS = 3.0


class ProxyError(OSError):
    """A request did not get through a forward proxy. The message says what to set."""

    def __init__(self, message: str, is_temporary: bool = False, is_proxy_at_fault: bool = True):
        super().__init__(errno.EPROTO, message)
        self.is_temporary = is_temporary
        """Whether the same request may work later, with no change to any setting."""
        self.is_proxy_at_fault = is_proxy_at_fault
        """False if the proxy works, but could not reach the host behind it."""


class LoginRefused(ProxyError):
    """A forward proxy wants a user name and password, or other ones."""


@dataclass(frozen=True)
class Proxy:
    """A forward proxy, and the environment variable that named it."""

    variable: str
    host: str
    port: int
    is_tls: bool
    login_headers: dict[str, str] = field(repr=False)

    def __str__(self) -> str:
        return f"the proxy {authority(self.host, self.port)}"

    def connect(self, destination: str, timeout_seconds: float) -> socket.socket:
        """Open a connection to the proxy itself, for a request to the host `destination`."""
        try:
            return socket.create_connection((self.host, self.port), timeout_seconds)
        except OSError as error:
            raise ProxyError(
                f"{self} cannot be reached ({error.strerror or error}). "
                f"{self._remedy(destination)}",
                is_temporary=error.errno != socket.EAI_NONAME,
            ) from None

    def tunnel(self, host: str, port: int, timeout_seconds: float) -> socket.socket:
        """Open a connection to a host through the proxy, on which the caller can start TLS."""
        if self.is_tls:
            raise ProxyError(
                f"{self.variable} starts with https://, but Surefoot cannot use TLS to reach a "
                "proxy. Give the proxy's http:// address. Requests are still encrypted end to end"
            )
        connection = self.connect(host, timeout_seconds)
        try:
            self._ask_for_tunnel(connection, host, port)
        except BaseException:
            connection.close()
            raise
        return connection

    def _ask_for_tunnel(self, connection: socket.socket, host: str, port: int) -> None:
        from http.client import HTTPException, HTTPResponse  # It is slow to import.

        place = authority(host.encode("idna").decode(), port)
        lines = [f"CONNECT {place} HTTP/1.1", f"Host: {place}"]
        lines += (f"{name}: {value}" for name, value in self.login_headers.items())
        try:
            connection.sendall("\r\n".join([*lines, "", ""]).encode())
            with HTTPResponse(connection, method="CONNECT") as reply:
                reply.begin()
        except TimeoutError:
            # A proxy says nothing while it waits for a host that is down.
            message = f"{self} did not connect to {place} in time. {self._remedy(host)}"
            raise ProxyError(message, is_temporary=True, is_proxy_at_fault=False) from None
        except (OSError, HTTPException):
            message = f"{self} did not answer as an HTTP proxy does. {self._remedy(host)}"
            raise ProxyError(message, is_temporary=True) from None
        # Some proxies answer a wrong password with 401.
        if reply.status in (401, 407):
            raise self.login_refusal()
        if reply.status >= 500:
            raise ProxyError(
                f"{self} cannot connect to {place} (HTTP status {reply.status}). If that host is "
                f"up, and needs no proxy, add {host} to NO_PROXY",
                is_temporary=True,
                is_proxy_at_fault=False,
            )
        if not 200 <= reply.status < 300:
            raise ProxyError(
                f"{self} refuses connections to {place} (HTTP status {reply.status}). Ask its "
                f"admin to allow that host and port, or add {host} to NO_PROXY"
            )

    def tunnel_failure(self, host: str, port: int) -> ProxyError | None:
        """Ask for a tunnel only to learn why the proxy gives none."""
        try:
            self.tunnel(host, port, _QUESTION_SECONDS).close()
        except ProxyError as error:
            return error
        return None

    def sent_refusal(self, status: int, host: str, port: int) -> bool:
        """Return whether the status of a forwarded request means that the proxy refused the login.

        Some proxies answer a wrong password with 401, as the host behind them would. Only the proxy
        itself answers a request for a tunnel, so that tells them apart.
        """
        if status == 401 and self.login_headers:
            return isinstance(self.tunnel_failure(host, port), LoginRefused)
        return status == 407

    def login_refusal(self) -> LoginRefused:
        problem = "refused the" if self.login_headers else "needs a"
        return LoginRefused(
            f"{self} {problem} user name and password. Set {self.variable} to "
            f"http://USER:PASSWORD@{authority(self.host, self.port)}"
        )

    def _remedy(self, destination: str) -> str:
        return f"Correct {self.variable}, or add {destination} to NO_PROXY"


def proxy_for(host: str, port: int, is_tls: bool) -> Proxy | None:
    """Return the proxy that this process's environment chooses for a host, if there is one.

    Loopback is never proxied, because to a proxy it would mean the proxy's own machine.
    """
    variable, value = _setting("https_proxy" if is_tls else "http_proxy")
    host = host.lower().rstrip(".")
    if not value or is_loopback(host):
        return None
    exemptions = _setting("no_proxy")[1].lower().replace(",", " ").split()
    if any(_exempts(each, host, port) for each in exemptions):
        return None
    return _parse(variable, value)


def _setting(name: str) -> tuple[str, str]:
    """Return a variable's name and value. The lower-case spelling wins, as it does in curl."""
    spelling = name if name in os.environ else name.upper()
    return spelling, os.environ.get(spelling, "").strip()


def _exempts(entry: str, host: str, port: int) -> bool:
    """Return whether one entry of NO_PROXY covers a host."""
    if entry in ("*", authority(host, port)):
        return True
    try:
        return ipaddress.ip_address(host) in ipaddress.ip_network(entry.strip("[]"), strict=False)
    except ValueError:
        domain = entry.removesuffix(f":{port}").removeprefix("*").strip(".")
        return host == domain or host.endswith(f".{domain}")


def _parse(variable: str, value: str) -> Proxy:
    found = _ADDRESS.fullmatch(value)
    if not found or not 0 < int(found["port"] or 80) < 65536:
        raise ProxyError(f"{variable} is not a proxy's address. Write it like http://proxy:3128")
    scheme = (found["scheme"] or "http").lower()
    if scheme not in ("http", "https"):
        raise ProxyError(
            f"{variable} names a {scheme} proxy, but Surefoot can use only an HTTP proxy. Write "
            "it like http://proxy:3128"
        )
    headers = {}
    if found["login"]:
        user, _, password = os.fsencode(found["login"]).partition(b":")
        login = base64.b64encode(unquote_to_bytes(user + b":" + password)).decode()
        headers["Proxy-Authorization"] = f"Basic {login}"
    port = int(found["port"] or (443 if scheme == "https" else 80))
    return Proxy(variable, found["host"].strip("[]"), port, scheme == "https", headers)
