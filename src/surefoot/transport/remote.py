"""Send requests to whichever of several servers leads."""

import socket
import ssl

from surefoot.errors import Unavailable
from surefoot.transport.connection import Interrupted, pause
from surefoot.transport.servers import Servers, in_words

# A frozen server's kernel still accepts connections, so every reply has its deadline.
_REPLY_SECONDS = 10.0
_LONGEST_REPLY_SECONDS = 160.0


class RemoteDialler:
    def __init__(self, servers: Servers, first_seconds: float, later_seconds: float) -> None:
        """It keeps trying for `first_seconds`, or `later_seconds` once a server has answered."""
        self.servers = servers
        self.authorization: str | None = str(servers.token)
        self._seconds, self._later_seconds = first_seconds, later_seconds
        self._reply_seconds = _REPLY_SECONDS
        self._address = servers.current
        self._causes: dict[str, str] = {}

    def dial(self, patience: float | None, waits: float | None) -> socket.socket:
        self._address = self.servers.current
        connection = self.servers.connect(self._address)
        connection.settimeout(max(patience or 0, (waits or 0) + self._reply_seconds))
        return connection

    def on_success(self) -> None:
        self._seconds, self._reply_seconds = self._later_seconds, _REPLY_SECONDS

    def on_failure(self, cause: OSError | str, tries: int, seconds: float) -> None:
        servers, address = self.servers, self._address
        self._causes[address.url()] = (cause if isinstance(cause, str) else in_words(cause)).rstrip(
            "."
        )
        servers.pass_over(address)
        if isinstance(cause, TimeoutError):  # It may only be slow to answer something large.
            self._reply_seconds = min(2 * self._reply_seconds, _LONGEST_REPLY_SECONDS)
        is_untrusted = isinstance(cause, ssl.SSLCertVerificationError)
        if tries >= len(servers.addresses) and (seconds >= self._seconds or is_untrusted):
            causes = "; ".join(f"{url}: {each}" for url, each in self._causes.items())
            raise (Unavailable if is_untrusted else Interrupted)(f"cannot reach {causes}.")
        pause(tries)
