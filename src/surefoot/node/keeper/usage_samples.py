"""Record an attempt's CPU and memory use over time, in at most 100 bytes.

The first byte is the log2 of the seconds that each point covers. Each point then has two bytes: CPU
in millicpus, and memory in units of 256 KiB. Both are on a logarithmic scale, on which twelve steps
double the value.
"""

from math import log2

_MOST_POINTS = 48
_STEPS_TO_DOUBLE = 12
_MEMORY_UNIT_BYTES = 256 << 10
_QUIET_SECONDS = 2.0


def _packed(amount: float) -> int:
    return min(255, round(_STEPS_TO_DOUBLE * log2(1 + max(0.0, amount))))


def unpack(trace: bytes) -> tuple[int, list[int], list[int]]:
    """Decode a trace into the seconds per point, the millicpus and the memory in bytes."""
    amounts = [2 ** (each / _STEPS_TO_DOUBLE) - 1 for each in trace[1:]]
    memory = [round(each * _MEMORY_UNIT_BYTES) for each in amounts[1::2]]
    return 1 << min(trace[0], 40), [round(each) for each in amounts[::2]][: len(memory)], memory


class UsageSampler:
    """Collects one attempt's samples, and halves their resolution when there are too many."""

    def __init__(self, started: float) -> None:
        self.due_at = started + 1
        self._doublings = 0
        self._points: list[tuple[float, int]] = []
        self._last = (started, 0.0)
        self._peak = 0
        self._reported_at = started
        self._has_update = False

    def see_memory(self, size: int) -> None:
        self._peak = max(self._peak, size)

    def add_point(self, now: float, cpu_seconds: float) -> None:
        """Record the usage since the last sample. A late sample fills every point that is due."""
        then, before = self._last
        # The total can drop, because the CPU time of a process is lost if nobody waits for it.
        cpu_seconds = max(cpu_seconds, before)
        point = (1000 * (cpu_seconds - before) / (now - then), self._peak)
        while self.due_at <= now:
            points = self._points
            points.append(point)
            if len(points) == _MOST_POINTS:
                pairs = zip(points[::2], points[1::2], strict=True)
                self._points = [((a[0] + b[0]) / 2, max(a[1], b[1])) for a, b in pairs]
                self._doublings += 1
            self.due_at += 1 << self._doublings
        self._last, self._peak, self._has_update = (now, cpu_seconds), 0, len(self._points) > 1

    def take_update(self, now: float) -> bytes | None:
        if not self._has_update or now - self._reported_at < _QUIET_SECONDS:
            return None
        self._has_update, self._reported_at = False, now
        amounts = (each for cpu, size in self._points for each in (cpu, size / _MEMORY_UNIT_BYTES))
        return bytes((self._doublings, *map(_packed, amounts)))
