"""Stop the greediest job before the kernel kills the whole node for lack of memory.

Kubernetes sets `memory.oom.group` on a container's cgroup. When the container reaches its limit,
the kernel then kills every process in it, including the agent and the other jobs. An unprivileged
container can neither clear that setting nor create cgroups for its jobs, so the keeper has to
notice first.
"""

import os
import signal
from collections.abc import Callable
from math import inf

from surefoot.node.keeper import cgroups, linux
from surefoot.node.keeper.process import JobProcess, mib

_LEAST_MARGIN_BYTES = 32 << 20
_MARGIN_DIVISOR = 48
# The next check comes before jobs that fill memory at this rate on every CPU could reach the limit.
_BYTES_PER_CPU_SECOND = 2 << 30
_SOONEST_SECONDS, _LATEST_SECONDS = 0.005, 1.0
_RECLAIMABLE = ("active_file", "inactive_file", "slab_reclaimable")


def _limit_that_kills_all() -> tuple[int, str] | None:
    """Return the limit at which the kernel would kill this whole node, and the limit's cgroup."""
    own = cgroups.own_group("memory")
    if own is None or own[2] != 2:
        return None
    mount_point, folder, _ = own
    limits, kills_all = [], False
    while True:
        kills_all |= cgroups.read_setting(folder, "memory.oom.group").strip() == "1"
        if kills_all and (limit := cgroups.read_setting(folder, "memory.max").strip()).isdigit():
            limits.append((int(limit), folder))
        if folder == mount_point:
            return min(limits, default=None)
        folder = os.path.dirname(folder)


class MemoryGuard:
    """Watches the node's memory while jobs run. It does nothing unless an OOM would kill all."""

    def __init__(self, list_processes: Callable[[], dict[JobProcess, list[int]]]) -> None:
        self._list_processes = list_processes
        self._limit_bytes, self._folder = _limit_that_kills_all() or (0, "")
        self._margin_bytes = max(_LEAST_MARGIN_BYTES, self._limit_bytes // _MARGIN_DIVISOR)
        self._bytes_per_second = _BYTES_PER_CPU_SECOND * len(os.sched_getaffinity(0))
        self.due_at = 0.0 if self._folder else inf

    def check(self, now: float) -> None:
        if (free := self._free_bytes()) < self._margin_bytes:
            self._stop_greediest()
        seconds = (free - self._margin_bytes) / self._bytes_per_second
        self.due_at = now + min(max(seconds, _SOONEST_SECONDS), _LATEST_SECONDS)

    def _free_bytes(self) -> int:
        """Return how much more the node may use, after the kernel has dropped its caches."""
        used = int(cgroups.read_setting(self._folder, "memory.current") or 0)
        lines = cgroups.read_setting(self._folder, "memory.stat").splitlines()
        caches = sum(int(line.split()[1]) for line in lines if line.startswith(_RECLAIMABLE))
        return self._limit_bytes - used + caches

    def _stop_greediest(self) -> None:
        """Kill the job that is furthest over the memory that it asked for."""
        members = self._list_processes()
        if any(job.memory_verdict for job in members):
            return  # The last victim's memory is still being freed.
        used = {job: linux.resident_bytes(pids) for job, pids in members.items() if pids}
        if not used:
            return
        victim = max(used, key=lambda job: used[job] - job.order.memory_bytes)
        for pid in members[victim]:
            linux.send(pid, signal.SIGKILL)
        victim.memory_verdict = (
            f"the job was killed because its node had almost reached its memory limit of "
            f"{mib(self._limit_bytes)}. The job used {mib(used[victim])}, and the node's other "
            f"jobs used {mib(sum(used.values()) - used[victim])}"
        )
