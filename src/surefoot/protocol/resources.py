"""The resources that a node has and that a job needs."""

from functools import lru_cache

import msgspec

from surefoot.spec.text import counted
from surefoot.spec.units import format_bytes, format_cpus


def cpus_in_words(millicpus: int) -> str:
    return f"{format_cpus(millicpus)} CPU{'' if millicpus == 1000 else 's'}"


class Resources(msgspec.Struct, frozen=True, gc=False):
    """An amount of CPU, memory, GPUs and disk space."""

    millicpus: int = 0
    memory_bytes: int = 0
    gpus: int = 0
    disk_bytes: int = 0

    def __add__(self, other: "Resources") -> "Resources":
        return Resources(
            self.millicpus + other.millicpus,
            self.memory_bytes + other.memory_bytes,
            self.gpus + other.gpus,
            self.disk_bytes + other.disk_bytes,
        )

    def __sub__(self, other: "Resources") -> "Resources":
        return Resources(
            self.millicpus - other.millicpus,
            self.memory_bytes - other.memory_bytes,
            self.gpus - other.gpus,
            self.disk_bytes - other.disk_bytes,
        )

    def amounts(self) -> tuple[int, int, int, int]:
        return self.millicpus, self.memory_bytes, self.gpus, self.disk_bytes

    def fits_in(self, room: "Resources") -> bool:
        """Return whether these resources fit in `room`.

        A resource that the job does not need cannot block the job, even if `room` has a negative
        amount of it.
        """
        return (
            self.millicpus <= room.millicpus
            and (not self.memory_bytes or self.memory_bytes <= room.memory_bytes)
            and (not self.gpus or self.gpus <= room.gpus)
            and (not self.disk_bytes or self.disk_bytes <= room.disk_bytes)
        )

    def copies_in(self, room: "Resources") -> int:
        pairs = zip(self.amounts(), room.amounts(), strict=True)
        return min(have // need for need, have in pairs if need)

    @lru_cache(256)  # noqa: B019  (It is a small value, and few differ.)
    def share_of(self, whole: "Resources") -> float:
        """Return the largest fraction of any one resource of `whole` that these resources take."""
        pairs = zip(self.amounts(), whole.amounts(), strict=True)
        return max([need / have for need, have in pairs if have], default=0.0)

    def in_words(self) -> tuple[str, str, str, str]:
        return (
            cpus_in_words(self.millicpus),
            f"{format_bytes(self.memory_bytes)} of memory",
            counted(self.gpus, "GPU"),
            f"{format_bytes(self.disk_bytes)} of disk",
        )

    def __str__(self) -> str:
        pairs = zip(self.in_words(), self.amounts(), strict=True)
        return ", ".join(words for words, amount in pairs if amount > 0) or "nothing"
