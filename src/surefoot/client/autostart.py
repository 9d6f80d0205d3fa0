"""Start this user's server in the background, or wait for it to stop."""

import atexit
import os
import subprocess
import sys
import time
from contextlib import suppress

from surefoot.errors import BadInput, Unavailable
from surefoot.home import Home, connect_unix
from surefoot.storage.local import locks

_STOP_WAIT_SECONDS = 30.0
_prepared: "dict[str, subprocess.Popen[bytes]]" = {}


def _spawn(home: Home, exit_when_idle: bool) -> "subprocess.Popen[bytes]":
    """Start a server process that loads its code, and then waits for "go" on its stdin."""
    flags = ["--background", "--when-told", *(["--exit-when-idle"] if exit_when_idle else [])]
    return subprocess.Popen(
        [sys.executable, "-P", "-m", "surefoot", "server", "run", *flags],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        cwd="/",
        env=os.environ | {"SUREFOOT_HOME": home.path},
        start_new_session=True,
    )


def prepare_server(home: Home) -> None:
    """Start loading a server while this command loads, to save time.

    If the command does not use the server, the process is killed when the command exits.
    """
    with suppress(OSError):
        _prepared[home.path] = _spawn(home, exit_when_idle=True)
        atexit.register(_kill_prepared, home)


def _kill_prepared(home: Home) -> None:
    if server := _prepared.pop(home.path, None):
        with server:
            server.kill()


def start_server(home: Home, exit_when_idle: bool = True) -> None:
    """Start a server unless another command has done so, and return once it is listening."""
    home.create()
    if os.path.exists(home.service):
        from surefoot.client.served_home import wait_for_service  # Most homes have no service.

        if wait_for_service(home):
            _kill_prepared(home)
            return
    try:
        with open(home.start_lock, "ab") as lock:
            # The lock only saves concurrent commands from each starting a server.
            locks.lock(lock, home.start_lock, wait=True)
            with suppress(OSError), connect_unix(home.socket):
                _kill_prepared(home)
                return
            server = _prepared.pop(home.path, None) or _spawn(home, exit_when_idle)
            # The server closes its stderr once it is listening, so it keeps no pipe or terminal
            # open.
            _, stderr = server.communicate(b"go")
    except OSError as error:
        raise Unavailable(f"cannot start a server in {home.path}: {error.strerror}.") from None
    with suppress(OSError), connect_unix(home.socket):
        return
    if message := stderr.decode(errors="replace").strip().removeprefix("surefoot: "):
        raise (BadInput if server.returncode == BadInput.exit_status else Unavailable)(message)


def wait_until_stopped(home: Home, pid: int | None) -> None:
    """Wait until the server's lock is free, or until the process `pid` has exited.

    The pid is checked too, because a newer server may already hold the lock.
    """
    deadline = time.monotonic() + _STOP_WAIT_SECONDS
    with open(home.server_lock, "ab") as lock:
        while time.monotonic() < deadline:
            if locks.lock(lock, home.server_lock) or not os.path.exists(f"/proc/{pid}"):
                return
            time.sleep(0.01)
    raise Unavailable(
        f"the server has not stopped after {_STOP_WAIT_SECONDS:.0f}s. Its log is {home.server_log}"
    )
