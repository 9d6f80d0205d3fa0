"""Send requests to whichever of several servers leads."""

import socket
import ssl

from surefoot.errors import Unavailable
from surefoot.transport.connection import Interrupted, pause
from surefoot.transport.servers import Servers, in_words

# A frozen server's kernel still accepts connections, so every reply has its deadline.
_REPLY_SECONDS, _LONG_REPLY_SECONDS = 15.0, 600.0


class RemoteDialler:
    def __init__(
        self, servers: Servers, first_seconds: float, later_seconds: float, is_hasty: bool = False
    ) -> None:
        """It keeps trying for `first_seconds`, or `later_seconds` once a server has answered."""
        self.servers = servers
        self.authorization: str | None = str(servers.token)
        self._seconds, self._later_seconds = first_seconds, later_seconds
        self._is_hasty = is_hasty
        self._address = servers.current
        self._causes: dict[str, str] = {}

    def dial(self, patience: float | None, waits: float | None) -> socket.socket:
        self._address = self.servers.current
        connection = self.servers.connect(self._address)
        is_long = patience is None and waits is None and not self._is_hasty
        connection.settimeout(_LONG_REPLY_SECONDS if is_long else (waits or 0) + _REPLY_SECONDS)
        return connection

    def on_success(self) -> None:
        self._seconds = self._later_seconds

    def on_failure(self, cause: OSError | str, tries: int, seconds: float) -> None:
        servers, address = self.servers, self._address
        self._causes[address.url()] = (cause if isinstance(cause, str) else in_words(cause)).rstrip(
            "."
        )
        servers.pass_over(address)
        is_untrusted = isinstance(cause, ssl.SSLCertVerificationError)
        if tries >= len(servers.addresses) and (seconds >= self._seconds or is_untrusted):
            causes = "; ".join(f"{url}: {each}" for url, each in self._causes.items())
            raise (Unavailable if is_untrusted else Interrupted)(f"cannot reach {causes}.")
        pause(tries)
