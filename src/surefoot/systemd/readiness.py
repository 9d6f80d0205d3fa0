"""Tell systemd that a service has started, so that `systemctl start` waits and reports failure."""

import os
import socket
from collections.abc import Callable
from contextlib import suppress


def take_notifier() -> Callable[[], None]:
    """Return a function that reports readiness. It does nothing outside a service.

    The variable is removed, because jobs would inherit it, and podman would then act on it.
    """
    address = os.environ.pop("NOTIFY_SOCKET", "")

    def notify() -> None:
        if address:
            with suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as sender:
                sender.sendto(b"READY=1", f"\0{address[1:]}" if address[0] == "@" else address)

    return notify
