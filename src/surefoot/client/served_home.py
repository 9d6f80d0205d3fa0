"""Record that a service serves a home, so that commands do not start another server there.

Otherwise any command would undo `systemctl stop`, and would race with `systemctl restart`.
"""

import json
import os
import socket
import time
from contextlib import suppress

from surefoot.errors import Unavailable
from surefoot.home import Home, connect_unix
from surefoot.systemd.manager import SystemdError
from surefoot.systemd.membership import Membership
from surefoot.systemd.services import Service

SERVICE_VARIABLE = "SUREFOOT_SERVICE"
"""The variable by which the units that Surefoot writes differ from other units."""
_START_SECONDS = 120.0
_POLL_SECONDS = 0.25


def record_service(home: Home) -> None:
    """Record this server's unit, if it is one that `service install` wrote."""
    name, membership = os.environ.pop(SERVICE_VARIABLE, None), Membership.own()
    if name and membership:
        kind = "system" if membership.manager_uid is None else "user"
        # A server must be able to start on a full disk.
        with suppress(OSError), open(home.service, "w") as file:
            json.dump([name, kind, socket.gethostname(), home.path], file)


def recorded_service(home: Home) -> Service | None:
    with suppress(OSError, ValueError), open(home.service) as file:
        name, kind, host, path = json.load(file)
        service = Service(name, kind == "system")
        # The record may be in a copy of the home, or be left from a service that was removed.
        is_here = host == socket.gethostname() and os.path.samefile(path, home.path)
        if is_here and service.serves(path):
            return service
    return None


def wait_for_service(home: Home) -> bool:
    """Wait until the home's service answers, and return True. Return False if there is none."""
    if (service := recorded_service(home)) is None:
        return False
    deadline = time.monotonic() + _START_SECONDS
    while time.monotonic() < deadline:
        with suppress(OSError), connect_unix(home.socket):
            return True
        try:
            state = service.state()
        except SystemdError:
            return False  # The user's manager is not running, so neither can the service be.
        if state.get("ActiveState") in ("inactive", "failed") and not state.get("Job"):
            raise Unavailable(
                f"the service {service.name}, which serves {home.path}, is not running. "
                f"Next: {service.command('start')}"
            )
        time.sleep(_POLL_SECONDS)
    raise Unavailable(
        f"the service {service.name} has not started after {_START_SECONDS:.0f}s. "
        f"Next: {service.log_command}"
    )
