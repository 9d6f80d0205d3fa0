"""Find cgroups for a keeper's jobs, and work out how their limits will be enforced.

Under systemd, a cgroup that is merely writable will not do: systemd stops a whole unit when the
kernel kills one of its processes for memory, unless the unit's cgroup is delegated. So the keeper
gets a delegated scope of its own where it can, which also lets it outlive a restart of a service.
"""

import os

from surefoot.node.keeper import cgroups
from surefoot.node.keeper.protocol import STOP_SIGNAL, CpuPolicy
from surefoot.systemd import scopes
from surefoot.systemd.manager import SystemdError
from surefoot.systemd.membership import Membership

CgroupParent = tuple[str, int]
TURNED_OFF = "config.yaml sets cgroups: false"
_NO_CONTROLLER = (
    "the kernel's memory controller is not available in Surefoot's cgroup. Next: check that the "
    "kernel has it, and that user@.service lists it under Delegate="
)
_NOT_OURS = "Surefoot has no cgroup of its own that it may write to"


class KeeperPlacement:
    """Decides which cgroup a new keeper will run in, and then puts the keeper there."""

    def __init__(self, use_cgroups: bool) -> None:
        """Make the decision. This changes nothing."""
        self._use_cgroups = use_cgroups
        self._membership = Membership.own() if use_cgroups else None
        self._move: scopes.Move | None = None
        self._obstacle = _NOT_OURS if use_cgroups else TURNED_OFF
        if self._membership:
            try:
                self._move = scopes.plan_move(self._membership)
            except scopes.CannotMove as error:
                self._obstacle = str(error)

    @property
    def needs_open_session(self) -> bool:
        return bool(self._move and self._move.needs_open_session)

    def predict(self) -> tuple[int | None, str | None]:
        """Return the cgroup version that a keeper would use, or the reason for using none."""
        if self._move:
            if "memory" in scopes.controllers(self._move):
                return 2, None
            return None, _NO_CONTROLLER
        parent = self._may_use_own_cgroup() and cgroups.usable_parent({os.getpid()})
        return (parent[1], None) if parent else (None, self._obstacle)

    def place(self, pid: int, node: str) -> tuple[CgroupParent | None, str | None]:
        """Place a keeper that has not yet started a job.

        Return where it can create cgroups, or the reason that it cannot.
        """
        if self._move:
            description = f"The jobs of Surefoot's node {node}"
            try:
                scopes.move_to_scope(pid, self._move, "surefoot-jobs", description, STOP_SIGNAL)
            except scopes.CannotMove as error:
                self._obstacle = str(error)
            else:
                parent = cgroups.prepare_parent({pid}, pid)
                return parent, None if parent else _NO_CONTROLLER
        parent = cgroups.prepare_parent({os.getpid(), pid}) if self._may_use_own_cgroup() else None
        return parent, None if parent else self._obstacle

    def _may_use_own_cgroup(self) -> bool:
        if not (self._membership and self._membership.is_cgroup_v2):
            return self._use_cgroups
        try:
            return self._membership.properties("Delegate").get("Delegate") == "yes"
        except SystemdError:
            return False


def cpu_policy(memory_parent: CgroupParent | None, enforce: bool, pin: bool) -> CpuPolicy:
    """Turn on the controllers that the settings need, and return what the keeper must do.

    Where no quota can be set, jobs are pinned instead, which holds them to whole CPUs.
    """
    if not (enforce or pin):
        return CpuPolicy()
    parent, has_quota, has_cpuset = None, False, False
    if memory_parent and memory_parent[1] == 2:
        has_quota = enforce and cgroups.enable(memory_parent[0], "cpu")
        has_cpuset = (pin or not has_quota) and cgroups.enable(memory_parent[0], "cpuset")
        parent = memory_parent if has_quota or has_cpuset else None
    elif memory_parent and enforce:
        parent = version_1_cpu_parent()
        has_quota = parent is not None
    return CpuPolicy(pin or not has_quota, has_quota, has_cpuset, parent)


def version_1_cpu_parent() -> CgroupParent | None:
    """Return our folder in the CPU controller's own tree, which only version 1 has."""
    own = cgroups.own_group("cpu")
    is_usable = own and own[2] == 1 and os.access(f"{own[1]}/cpu.cfs_quota_us", os.W_OK)
    return own[1:] if own and is_usable else None


def memory_in_words(version: int | None, why_no_cgroup: str | None) -> str:
    if version:
        return f"limits are enforced by cgroup v{version}"
    watching = "limits are enforced by watching each job's processes"
    return f"{watching}, because {why_no_cgroup}" if why_no_cgroup else watching


def cpus_in_words(policy: CpuPolicy) -> str:
    ways = []
    if policy.has_quota:
        ways.append("held to their CPU time by a cgroup's quota")
    if policy.pins:
        ways.append(f"pinned to their CPUs by {'a cpuset' if policy.has_cpuset else 'affinity'}")
    return f"jobs are {', and '.join(ways)}" if ways else "CPUs are reserved, and not enforced"
