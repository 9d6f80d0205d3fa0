"""Hold jobs to the CPUs that they reserved, on a node whose settings ask for that.

A *quota* lets a job use only so much CPU time, on any CPU. *Pinning* gives a job particular CPUs.
"""

import os
from contextlib import suppress
from math import ceil
from typing import NamedTuple

from surefoot.node.keeper.cgroups import Cgroup, group_name
from surefoot.node.keeper.protocol import CpuPolicy, Wrapper

_PERIOD_MICROSECONDS = 100_000
_LEAST_QUOTA_MICROSECONDS = 1000  # The kernel refuses a smaller quota.


class CpuGrant(NamedTuple):
    """The CPUs and the cgroup that one attempt is confined to."""

    millicpus: int
    cpus: tuple[int, ...]
    """The CPUs that the attempt is pinned to. It is empty if the attempt is not pinned."""
    has_quota: bool
    group: Cgroup | None = None

    @property
    def quota_microseconds(self) -> int:
        return max(_LEAST_QUOTA_MICROSECONDS, self.millicpus * _PERIOD_MICROSECONDS // 1000)

    @property
    def cpu_list(self) -> str:
        return ",".join(map(str, self.cpus))

    def flags_for(self, wrapper: Wrapper) -> list[bytes]:
        """Return the flags that make a wrapper apply this grant in the cgroup that it creates."""
        flags = []
        if self.has_quota and wrapper.cpu_quota_flag:
            flags.append(wrapper.cpu_quota_flag % self.quota_microseconds)
        if self.cpus and wrapper.cpuset_flag:
            flags.append(wrapper.cpuset_flag % self.cpu_list.encode())
        return flags

    def enter(self) -> None:
        if self.group:
            self.group.join()
        if self.cpus:
            # The node itself may have lost these CPUs since the keeper started.
            with suppress(OSError):
                os.sched_setaffinity(0, self.cpus)


class CpuAllocator:
    """Chooses the CPUs of each attempt, and creates the cgroup that holds it to its share."""

    def __init__(self, node: str) -> None:
        self.policy = CpuPolicy()
        self._node = node
        self._millicpus_on = dict.fromkeys(sorted(os.sched_getaffinity(0)), 0)

    def take(self, attempt: int, millicpus: int, has_own_cgroup: bool) -> CpuGrant | None:
        """Return an attempt's grant, or None if the policy does not confine jobs."""
        policy = self.policy
        if not (policy.pins or policy.has_quota):
            return None
        grant = CpuGrant(
            millicpus, self._choose(millicpus) if policy.pins else (), policy.has_quota
        )
        self._count(grant, 1)
        if policy.cgroup_parent is None or has_own_cgroup:
            return grant
        parent, version = policy.cgroup_parent
        group = Cgroup(os.path.join(parent, group_name(self._node, attempt)), version)
        try:
            # With version 2, an attempt with a memory limit already has this cgroup.
            os.makedirs(group.folder, exist_ok=True)
        except OSError:
            return grant
        if policy.has_quota:
            _set_quota(group, grant.quota_microseconds)
        if policy.has_cpuset:
            with suppress(OSError):
                group.write("cpuset.cpus", grant.cpu_list)
        return grant._replace(group=group)

    def give_back(self, grant: CpuGrant | None) -> None:
        if grant:
            self._count(grant, -1)
            if grant.group:
                grant.group.remove()

    def _choose(self, millicpus: int) -> tuple[int, ...]:
        load = self._millicpus_on
        count = min(max(1, ceil(millicpus / 1000)), len(load))
        share = millicpus // count

        def preference(cpu: int) -> tuple[bool, int]:
            # Fill a partly used CPU first, so that whole CPUs stay free for the jobs that need one.
            has_room = load[cpu] + share <= 1000
            return not has_room, -load[cpu] if has_room else load[cpu]

        return tuple(sorted(sorted(load, key=preference)[:count]))

    def _count(self, grant: CpuGrant, sign: int) -> None:
        for cpu in grant.cpus:
            self._millicpus_on[cpu] += sign * (grant.millicpus // len(grant.cpus))


def _set_quota(group: Cgroup, quota: int) -> None:
    # Version 1 refuses a quota above the parent's, which then limits the job by itself.
    with suppress(OSError):
        if group.version == 1:
            group.write("cpu.cfs_period_us", _PERIOD_MICROSECONDS)
            group.write("cpu.cfs_quota_us", quota)
        else:
            group.write("cpu.max", f"{quota} {_PERIOD_MICROSECONDS}")
