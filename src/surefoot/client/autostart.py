"""Start this user's server in the background, and wait for one to end."""

import atexit
import fcntl
import os
import subprocess
import sys
import time
from contextlib import suppress

from surefoot.errors import BadInput, Unavailable
from surefoot.home import Home, connect_unix

_STOP_WAIT_SECONDS = 30.0
_prepared: "dict[str, subprocess.Popen[bytes]]" = {}


def _spawn(home: Home, exit_when_idle: bool) -> "subprocess.Popen[bytes]":
    """It loads its code, but touches nothing until it is told to go on."""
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
    """Let a server load while this command does. If it is not wanted after all, it goes."""
    with suppress(OSError):
        _prepared[home.path] = _spawn(home, exit_when_idle=True)
        atexit.register(_dismiss, home)


def _dismiss(home: Home) -> None:
    if server := _prepared.pop(home.path, None):
        with server:
            server.kill()


def start_server(home: Home, exit_when_idle: bool = True) -> None:
    """Return once a server is listening: this one, or one that another command started."""
    home.create()
    try:
        with open(home.start_lock, "ab") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)  # Only to spare a crowd of commands the effort.
            with suppress(OSError), connect_unix(home.socket):
                _dismiss(home)
                return
            server = _prepared.pop(home.path, None) or _spawn(home, exit_when_idle)
            # The server closes its stderr once it listens, and so holds no pipe or terminal open.
            _, said = server.communicate(b"go")
    except OSError as error:
        raise Unavailable(f"cannot start a server in {home.path}: {error.strerror}.") from None
    with suppress(OSError), connect_unix(home.socket):
        return
    if complaint := said.decode(errors="replace").strip().removeprefix("surefoot: "):
        raise (BadInput if server.returncode == BadInput.exit_status else Unavailable)(complaint)


def wait_until_stopped(home: Home, pid: int | None) -> None:
    """Return once the lock is free, or that server has gone and a newer one has it."""
    deadline = time.monotonic() + _STOP_WAIT_SECONDS
    with open(home.server_lock, "ab") as lock:
        while time.monotonic() < deadline:
            with suppress(BlockingIOError):
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                return
            if not os.path.exists(f"/proc/{pid}"):
                return
            time.sleep(0.01)
    raise Unavailable(f"the server has not stopped. Its log is {home.server_log}")
