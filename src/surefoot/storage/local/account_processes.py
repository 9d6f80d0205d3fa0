"""Start a program, such as apptainer, for the account that this thread acts as."""

import os
import pwd
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any, NamedTuple

from surefoot.storage.local.account_rights import as_agent, is_acting

_KEYCTL = {"x86_64": 250, "aarch64": 219, "riscv64": 219, "ppc64le": 271, "s390x": 280}
_KEYCTL_JOIN_SESSION_KEYRING = 1


class ProcessSetup(NamedTuple):
    """What gives a new process an account's rights. Both parts are empty for the agent's own."""

    options: dict[str, Any]
    """Arguments for `subprocess.Popen`."""
    variables: dict[str, str]


@contextmanager
def starting_processes() -> Iterator[ProcessSetup]:
    """Let this thread start processes, which give up root for good if they use the setup.

    The thread has the agent's rights inside the block, so it must use no path of a user's there.
    """
    if not is_acting():
        yield ProcessSetup({}, {})
        return
    options = {"user": os.geteuid(), "group": os.getegid(), "extra_groups": os.getgroups()}
    variables = login_variables()
    with as_agent():
        # The agent's terminal, working directory and keyring are root's, and would be inherited.
        apart = {"start_new_session": True, "cwd": "/", "preexec_fn": keyring_leaver()}
        yield ProcessSetup(options | apart, variables)


def login_variables() -> dict[str, str]:
    """Return the variables that name the account that this thread acts as, if any."""
    if is_acting():
        with suppress(KeyError):  # Files may outlive their account.
            entry = pwd.getpwuid(os.geteuid())
            return {"HOME": entry.pw_dir, "USER": entry.pw_name, "LOGNAME": entry.pw_name}
    return {}


def keyring_leaver() -> Callable[[], object]:
    """Return a function that leaves root's session keyring, which may hold Kerberos tickets.

    The function takes no lock, so the child of a process with threads may call it. It fails only
    where there are no keyrings, or where the account's quota of keys is used up.
    """
    import ctypes

    if keyctl := _KEYCTL.get(os.uname().machine):
        return partial(ctypes.PyDLL(None).syscall, keyctl, _KEYCTL_JOIN_SESSION_KEYRING, None)
    return lambda: None
