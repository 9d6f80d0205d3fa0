"""The timeline's axis, which leaves out the periods in which the batch was idle."""

from bisect import bisect_right
from collections.abc import Iterable
from itertools import accumulate


class TimeAxis:
    """Converts a time on the calendar to a time on a clock that stops during the idle periods."""

    def __init__(self, idle_periods: Iterable[tuple[float, float]]) -> None:
        self.periods = sorted(idle_periods)
        self._idle_before = [0.0, *accumulate(stop - start for start, stop in self.periods)]

    def position(self, at: float) -> float:
        begun = bisect_right(self.periods, at, key=lambda period: period[0])
        still_to_pass = max(0.0, self.periods[begun - 1][1] - at) if begun else 0.0
        return at - self._idle_before[begun] + still_to_pass
