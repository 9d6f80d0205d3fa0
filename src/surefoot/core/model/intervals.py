"""A set of job positions, kept as intervals so that a billion jobs cost as little as ten."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator


class Intervals:
    """A set of positions, stored as disjoint intervals.

    Each interval is keyed by its stop, so taking a position from the front changes only one row in
    the ledger.
    """

    __slots__ = ("_starts", "_stops", "count")

    def __init__(self, intervals: Iterable[range] = ()) -> None:
        self._stops: list[int] = []
        self._starts: dict[int, int] = {}
        self.count = 0
        self.update(intervals)

    def __bool__(self) -> bool:
        return self.count > 0

    def __iter__(self) -> Iterator[range]:
        return (range(self._starts[stop], stop) for stop in self._stops)

    def __contains__(self, position: int) -> bool:
        at = bisect_right(self._stops, position)
        return at < len(self._stops) and self._starts[self._stops[at]] <= position

    def within(self, interval: range) -> Iterator[range]:
        at = bisect_right(self._stops, interval.start) if interval else len(self._stops)
        while at < len(self._stops) and (start := self._starts[self._stops[at]]) < interval.stop:
            yield range(max(start, interval.start), min(self._stops[at], interval.stop))
            at += 1

    def add(self, interval: range) -> None:
        if not interval:
            return
        start, stop = interval.start, interval.stop
        at = bisect_left(self._stops, start)
        while at < len(self._stops) and self._starts[self._stops[at]] <= stop:
            joined = self._pop(at)
            start, stop = min(start, joined.start), max(stop, joined.stop)
        self._insert(at, start, stop)

    def update(self, intervals: Iterable[range]) -> None:
        for interval in intervals:
            self.add(interval)

    def remove(self, interval: range) -> list[range]:
        """Remove the positions that are in `interval`, and return the removed ranges."""
        removed = []
        at = bisect_right(self._stops, interval.start)
        if at < len(self._stops):
            stop = self._stops[at]
            if self._starts[stop] == interval.start < interval.stop < stop:  # The usual case.
                self._starts[stop] = interval.stop
                self._touch(stop)
                self.count -= len(interval)
                return [interval]
        while interval and at < len(self._stops) and self._starts[self._stops[at]] < interval.stop:
            old = self._pop(at)
            removed.append(range(max(old.start, interval.start), min(old.stop, interval.stop)))
            for start, stop in ((old.start, interval.start), (interval.stop, old.stop)):
                if start < stop:
                    self._insert(at, start, stop)
                    at += 1
        return removed

    def first(self) -> int:
        return self._starts[self._stops[0]]

    def extent(self) -> range:
        """Return the range from the first position to the last."""
        return range(self.first(), self._stops[-1]) if self else range(0)

    def pop_first(self) -> int:
        stop = self._stops[0]
        position = self._starts[stop]
        if position + 1 == stop:
            self._pop(0)
        else:
            self._starts[stop] += 1
            self._touch(stop)
            self.count -= 1
        return position

    def _pop(self, at: int) -> range:
        stop = self._stops.pop(at)
        start = self._starts.pop(stop)
        self._touch(stop)
        self.count -= stop - start
        return range(start, stop)

    def _insert(self, at: int, start: int, stop: int) -> None:
        self._stops.insert(at, stop)
        self._starts[stop] = start
        self._touch(stop)
        self.count += stop - start

    def _touch(self, stop: int) -> None:
        pass


class Both:
    """The positions that are in both of two sets. The first should be the sparser one."""

    __slots__ = ("_first", "_second")

    def __init__(self, first: Intervals, second: Intervals) -> None:
        self._first, self._second = first, second

    def within(self, interval: range) -> Iterator[range]:
        return (both for each in self._first.within(interval) for both in self._second.within(each))


class SavedIntervals(Intervals):
    """Intervals that track their changes, so that they can be saved as rows in the ledger."""

    __slots__ = ("_touched",)

    def __init__(self, saved: Iterable[range] = ()) -> None:
        self._touched: set[int] = set()
        super().__init__(saved)
        self._touched.clear()

    def take_changes(self) -> list[tuple[int | None, int]]:
        """List (start, stop) for each interval that has changed since the last call.

        A start of None means that the interval was deleted.
        """
        changes = [(self._starts.get(stop), stop) for stop in self._touched]
        self._touched.clear()
        return changes

    def _touch(self, stop: int) -> None:
        self._touched.add(stop)
