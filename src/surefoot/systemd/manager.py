"""Call systemd's own programs, for the system's service manager or for this user's."""

import os
import subprocess

from surefoot.errors import Unavailable

# This is a little longer than D-Bus's own timeout, whose message is more exact.
_TIMEOUT_SECONDS = 30.0


class SystemdError(Unavailable):
    """systemd refused a request, or could not be reached."""


def runtime_directory() -> str:
    return f"/run/user/{os.geteuid()}"


def call(
    program: str, *arguments: str, as_user: bool = False, timeout: float | None = _TIMEOUT_SECONDS
) -> str:
    """Run `systemctl`, `busctl` or `loginctl`, and return what it prints."""
    # The caller's variables are not used. After `su` or in a system service they do not lead to
    # the user's manager, and in a remote desktop they may name a bus that has no manager on it.
    environment = {"PATH": "/usr/bin:/bin:" + os.environ.get("PATH", "")}
    if as_user:
        environment["XDG_RUNTIME_DIR"] = runtime_directory()
    try:
        done = subprocess.run(
            [program, *(["--user"] if as_user else []), *arguments],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            env=environment,
            text=True,
            errors="replace",
            timeout=timeout,
        )
    except subprocess.TimeoutExpired:
        raise SystemdError(f"{program} did not answer within {timeout:g}s") from None
    except OSError as error:
        raise SystemdError(f"cannot run {program}: {error.strerror}") from None
    if done.returncode:
        said = " ".join(done.stderr.split()).rstrip(".") or f"exit status {done.returncode}"
        raise SystemdError(f"{program}: {said}")
    return done.stdout


def properties(unit: str, *names: str, as_user: bool) -> dict[str, str]:
    """Return some properties of a unit. One that this version of systemd lacks is left out."""
    shown = call("systemctl", "show", f"--property={','.join(names)}", "--", unit, as_user=as_user)
    return dict(line.split("=", 1) for line in shown.splitlines() if "=" in line)
