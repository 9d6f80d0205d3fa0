"""Tell whether a process will still run after its user has logged out.

At logout, systemd kills a session's processes only if `KillUserProcesses` is set. It stops the
user's service manager, with all its units, once no session has any process left. *Lingering* keeps
that manager running.
"""

import os
import pwd
import shlex
from functools import cache

from surefoot.systemd import manager
from surefoot.systemd.membership import Membership

_LOGIND = ("org.freedesktop.login1", "/org/freedesktop/login1", "org.freedesktop.login1.Manager")


def user_name(uid: int) -> str:
    try:
        return pwd.getpwuid(uid).pw_name
    except KeyError:
        return str(uid)


def lingers(uid: int) -> bool:
    return os.path.exists(f"/var/lib/systemd/linger/{user_name(uid)}")


@cache
def kills_sessions_of(uid: int) -> bool:
    """Return whether systemd kills the processes of this user's sessions at logout."""
    names = ("KillUserProcesses", "KillOnlyUsers", "KillExcludeUsers")
    try:
        said = manager.call("busctl", "get-property", *_LOGIND, *names)
    except manager.SystemdError:
        return True  # This is systemd's own default, and a needless warning does no harm.
    # The lines look like `b true` and `as 2 "ann" "bob"`.
    everyone, only, excluded = map(shlex.split, said.splitlines())
    if user_name(uid) in (excluded[2:] or ["root"]):
        return False
    return user_name(uid) in only[2:] if only[2:] else everyone[1] == "true"


def why_stopped_at_logout(membership: Membership | None) -> str | None:
    """Return why a process will be stopped at logout and the remedy, or None if it will not be."""
    if membership is None:
        return None
    if (uid := membership.manager_uid) is not None and not lingers(uid):
        name = user_name(uid)
        return (
            f"lingering is off for {name}, so systemd stops that user's services at logout. "
            f"Next: loginctl enable-linger {shlex.quote(name)}"
        )
    if (uid := membership.session_uid) is not None and kills_sessions_of(uid):
        return (
            "it is in a login session, and systemd kills a session's processes at logout on this "
            "machine. Next: run it as a service, with surefoot service install"
        )
    return None
