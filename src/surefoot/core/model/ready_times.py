"""Track since when a step's ready jobs have waited, without keeping a time for each job."""

from collections import deque

# Jobs share an entry if they became ready within this fraction of the oldest job's age. The number
# of entries then grows only with the logarithm of the wait.
_TOLERANCE = 0.01


class ReadyTimes:
    """Counts of a step's ready jobs, by the wall-clock time at which they became ready.

    Jobs are assumed to leave in the order in which they arrived.
    """

    __slots__ = ("_entries",)

    def __init__(self) -> None:
        self._entries: deque[tuple[float, int]] | None = None

    @property
    def oldest(self) -> float | None:
        """When the job that has waited longest became ready, or None if no job is ready."""
        return self._entries[0][0] if self._entries else None

    def add(self, wall: float, count: int) -> None:
        entries = self._entries
        if not entries:
            self._entries = deque([(wall, count)])
        elif wall - entries[-1][0] <= _TOLERANCE * (wall - entries[0][0]):
            entries[-1] = entries[-1][0], entries[-1][1] + count
        else:
            entries.append((wall, count))

    def remove(self, count: int) -> None:
        entries = self._entries
        while count and entries:
            since, waiting = entries.popleft()
            if waiting > count:
                entries.appendleft((since, waiting - count))
            count = max(0, count - waiting)
        if not entries:
            self._entries = None  # An empty deque takes 600 bytes, and a batch may have many steps.

    def reset(self, wall: float, count: int) -> None:
        """Count all `count` ready jobs as having become ready at `wall`."""
        self._entries = deque([(wall, count)]) if count else None
