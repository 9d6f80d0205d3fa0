"""Interrupt a service's jobs when systemd stops the service, and leave them be when it restarts.

systemd runs the same `ExecStop` command in both cases, and only its queue of work tells them apart.
"""

import os
import signal
import time
from collections.abc import Callable
from math import inf

from surefoot.errors import BadInput
from surefoot.node.agent.keeper_handle import KeeperHandle
from surefoot.node.keeper import linux
from surefoot.systemd import manager
from surefoot.systemd.membership import Membership

_POLL_SECONDS = 0.05
_OTHERS_SECONDS = 60.0


def before_stop(directory: str) -> None:
    """Run as the `ExecStop` command of the service that uses this home or agent's directory."""
    own = Membership.own()
    if own is None or not own.unit.endswith(".service"):
        raise BadInput("this command is for systemd to run. Next: systemctl stop surefoot-server")
    if not _is_being_stopped(own):
        return
    # End the server or the agent first, so that it starts no new keeper. An agent interrupts its
    # jobs itself, and reports them before it exits. The unit's timeout limits these waits.
    if main := int(os.environ.get("MAINPID", 0)):
        linux.send(main, signal.SIGTERM)
        _wait_while(lambda: linux.is_alive(main))
    keepers = list(KeeperHandle.existing(os.path.join(directory, "nodes")))
    for keeper in keepers:
        keeper.interrupt_keeper()
    _wait_while(lambda: any(keeper.has_keeper for keeper in keepers))
    # The agents of pools on this machine are made to outlive their server.
    others = [pid for pid in linux.all_pids() if pid != os.getpid() and _is_in_unit(pid, own)]
    for pid in others:
        linux.send(pid, signal.SIGTERM)
    _wait_while(lambda: any(map(linux.is_alive, others)), _OTHERS_SECONDS)


def _is_being_stopped(own: Membership) -> bool:
    arguments = ("list-jobs", "--no-legend", "--full", "--", own.unit)
    try:
        listed = manager.call("systemctl", *arguments, as_user=own.manager_uid is not None)
    except manager.SystemdError:
        # If this is because the machine is shutting down, systemd stops the jobs in any case.
        return False
    # A line has an id, the unit, what is being done to the unit, and a state.
    return any(line.split()[1:3] == [own.unit, "stop"] for line in listed.splitlines())


def _is_in_unit(pid: int, own: Membership) -> bool:
    other = Membership.of(pid)
    return other is not None and (other.unit, other.manager_uid) == (own.unit, own.manager_uid)


def _wait_while(condition: Callable[[], bool], seconds: float = inf) -> None:
    deadline = time.monotonic() + seconds
    while condition() and time.monotonic() < deadline:
        time.sleep(_POLL_SECONDS)
