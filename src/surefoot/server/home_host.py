"""Decide which host may use a home, which many hosts may see on a network file system.

The file `host` names the host that is using the home. A host takes the home by creating that file
as a hard link, which is atomic even on NFS, and releases it by renaming the file to `host.last`.
Locks and clocks play no part, so a host that is only frozen or cut off never loses the home.
"""

import os
import shlex
import socket
from contextlib import suppress

from surefoot.home import Home
from surefoot.node.keeper.protocol import CLOSED_FILE


def this_host() -> str:
    machine = ""
    with suppress(OSError), open("/etc/machine-id") as file:
        machine = file.read().strip()[:8]
    return f"{socket.gethostname()} {machine}".strip()


def _read(path: str) -> str | None:
    with suppress(FileNotFoundError), open(path, errors="replace") as file:
        return file.read().strip()
    return None


def _names_in(folder: str) -> list[str]:
    """List a directory. This also makes an NFS client drop what it has cached about the entries."""
    try:
        return os.listdir(folder)
    except (FileNotFoundError, NotADirectoryError):
        return []


def _in_words(other: str) -> tuple[str, str]:
    """Name another host and this one. Their machine ids are shown only if the names are equal."""
    names = other.partition(" ")[0] or "(unnamed)", socket.gethostname()
    return (other, this_host()) if names[0] == names[1] else names


def use_elsewhere(home: Home) -> str | None:
    """Explain how another host is using the home. Return None if no other host is."""
    _names_in(home.path)
    if (user := _read(home.host)) is not None and user != this_host():
        there, here = _in_words(user)
        return (
            f"the home {home.path} is in use on the host {there}, and this host is {here}. Only "
            "one host at a time can use a home.\n"
            f"  Next: run your command on {there}, or free the home there: surefoot server stop\n"
            "  To work on both hosts at once, set SUREFOOT_HOME to another directory on this one.\n"
            f"  Only if you are sure that no server or job of this home is left on {there}, as "
            f"after a crash: rm {shlex.quote(home.host)}"
        )
    last = _read(home.last_host)
    if last is not None and last != this_host() and _may_have_jobs(home):
        there, here = _in_words(last)
        return (
            f"the server of the home {home.path} has stopped, but it left jobs running on the host "
            f"{there}. A server on this host, {here}, would run them a second time.\n"
            f"  Next: wait for the jobs to end, or run your command on {there}\n"
            f"  Only if you are sure that no job of this home is left on {there}, as after a "
            f"crash: rm {shlex.quote(home.last_host)}"
        )
    return None


def _may_have_jobs(home: Home) -> bool:
    """Return whether a keeper, or an agent of the `local` engine, may have outlived the server."""
    nodes = (_names_in(os.path.join(home.nodes, name)) for name in _names_in(home.nodes))
    pools = (_names_in(os.path.join(home.pools, name)) for name in _names_in(home.pools))
    return any("node.json" in names and CLOSED_FILE not in names for names in nodes) or any(
        name.endswith(".pid") for names in pools for name in names
    )


def take(home: Home) -> bool:
    """Try to make this host the home's user. Only the holder of the home's lock may call this."""
    if _read(home.host) is None:
        _link_own_name(home)
    if _read(home.host) != this_host():
        return False
    if use_elsewhere(home):  # Another host came and went meanwhile, and left jobs running.
        os.unlink(home.host)
        return False
    with suppress(FileNotFoundError):
        os.unlink(home.last_host)
    return True


def _link_own_name(home: Home) -> None:
    draft = f"{home.host}.{os.urandom(8).hex()}"
    try:
        # Reusing the last record needs no disk space, and a server must start on a full disk.
        with suppress(FileNotFoundError):
            os.link(home.last_host, draft)
            if _read(draft) != this_host():
                os.unlink(draft)
        if not os.path.exists(draft):
            with open(draft, "x") as file:
                file.write(this_host() + "\n")
                file.flush()
                os.fsync(file.fileno())
        with suppress(FileExistsError):
            os.link(draft, home.host)
    finally:
        with suppress(FileNotFoundError):
            os.unlink(draft)


def release(home: Home) -> None:
    """Let other hosts take the home. The caller holds the lock, and has closed the ledger."""
    os.rename(home.host, home.last_host)
