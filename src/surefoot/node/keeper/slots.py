"""Track the node's free resources.

The server sends jobs before there is room for them, so the keeper decides when each job starts.
"""

import resource

from surefoot.node.keeper.protocol import KeeperOrder

_SPARE_DESCRIPTORS = 16


class Slots:
    """Counts the CPUs, memory, disk space and GPUs that running jobs have reserved."""

    def __init__(self) -> None:
        self.gpus: list[bytes] = []
        self._capacity = (0, 0, 0)
        self._millicpus = self._memory_bytes = self._disk_bytes = 0
        self._busy_gpus: set[bytes] = set()
        self.descriptor_limit = resource.getrlimit(resource.RLIMIT_NOFILE)[0]

    def resize(self, millicpus: int, memory_bytes: int, disk_bytes: int, gpus: list[bytes]) -> None:
        self._capacity = (millicpus, memory_bytes, disk_bytes)
        self.gpus = gpus

    def has_room(self, order: KeeperOrder) -> bool:
        millicpus, memory_bytes, disk_bytes = self._capacity
        return (
            self._millicpus + order.millicpus <= millicpus
            and (not order.memory_bytes or self._memory_bytes + order.memory_bytes <= memory_bytes)
            and (not order.disk_bytes or self._disk_bytes + order.disk_bytes <= disk_bytes)
            and (not order.gpus or order.gpus <= len(self._free_gpus()))
        )

    def has_descriptors(self, jobs: int) -> bool:
        """Return whether there are enough file descriptors to run this many jobs.

        The limit is raised only when necessary, because jobs inherit it and some programs work
        badly with a high limit.
        """
        needed = 2 * jobs + _SPARE_DESCRIPTORS
        if needed > self.descriptor_limit:
            hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
            self.descriptor_limit = min(2 * needed, hard)
            resource.setrlimit(resource.RLIMIT_NOFILE, (self.descriptor_limit, hard))
        return jobs == 1 or needed <= self.descriptor_limit

    def gpus_for(self, order: KeeperOrder) -> list[bytes]:
        """Return the GPUs that `take` would give to this order."""
        return self._free_gpus()[: order.gpus] if order.gpus else []

    def left_after(self, order: KeeperOrder) -> tuple[int, int]:
        """Return the millicpus and the memory that would be free once this order had started."""
        millicpus, memory_bytes, _ = self._capacity
        return (
            millicpus - self._millicpus - order.millicpus,
            memory_bytes - self._memory_bytes - order.memory_bytes,
        )

    def take(self, order: KeeperOrder) -> list[bytes]:
        self._add(order, 1)
        gpus = self.gpus_for(order)
        self._busy_gpus.update(gpus)
        return gpus

    def give_back(self, order: KeeperOrder, gpus: list[bytes]) -> None:
        self._add(order, -1)
        self._busy_gpus.difference_update(gpus)

    def _add(self, order: KeeperOrder, sign: int) -> None:
        self._millicpus += sign * order.millicpus
        self._memory_bytes += sign * order.memory_bytes
        self._disk_bytes += sign * order.disk_bytes

    def _free_gpus(self) -> list[bytes]:
        return [gpu for gpu in self.gpus if gpu not in self._busy_gpus]
