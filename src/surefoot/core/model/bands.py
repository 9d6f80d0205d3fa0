"""Find which jobs depend on which, across one edge between two steps.

A band is a rule that links a range of consumer positions to a range of producer positions.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable, Iterator, Sequence
from operator import attrgetter

from surefoot.core.model.intervals import Both, Intervals
from surefoot.spec.edges import Band, Rule

_Side = Callable[[Band], tuple[int, int]]
_CONSUMERS: _Side = attrgetter("consumer_start", "consumer_stop")
_PRODUCERS: _Side = attrgetter("producer_start", "producer_stop")
_FEW = 4


class _Index:
    """An index that finds the bands near a range of positions.

    Bands are grouped by width, so a lookup takes two binary searches in each group.
    """

    def __init__(self, side: _Side) -> None:
        self._side = side
        self._files: dict[int, tuple[list[int], list[Band]]] = {}

    def extend(self, bands: Sequence[Band]) -> None:
        for band in sorted(bands, key=self._side):
            start, stop = self._side(band)
            starts, filed = self._files.setdefault(1 << (stop - start).bit_length(), ([], []))
            at = bisect_right(starts, start)
            starts.insert(at, start)
            filed.insert(at, band)

    def near(self, positions: range) -> Iterator[Band]:
        """Yield the bands that may overlap `positions`.

        Later bands come first. They tend to be satisfied last, so a search for an unsatisfied band
        ends sooner.
        """
        for width, (starts, bands) in self._files.items():
            low = bisect_left(starts, positions.start - width + 1)
            for at in reversed(range(low, bisect_left(starts, positions.stop))):
                yield bands[at]


class Bands:
    """The bands of one edge, which can be looked up by producer or by consumer."""

    __slots__ = ("_few", "_indexes")

    def __init__(self, bands: Sequence[Band]) -> None:
        self._few: Sequence[Band] = ()
        self._indexes: tuple[_Index, _Index] | None = None
        self.extend(bands)

    def extend(self, bands: Sequence[Band]) -> None:
        self._few = (*self._few, *bands)
        if self._indexes or len(self._few) > _FEW:
            self._indexes = self._indexes or (_Index(_CONSUMERS), _Index(_PRODUCERS))
            for index in self._indexes:
                index.extend(self._few)
            self._few = ()

    def near_consumers(self, consumers: range) -> Iterable[Band]:
        return self._indexes[0].near(consumers) if self._indexes else self._few

    def near_producers(self, producers: range) -> Iterable[Band]:
        return self._indexes[1].near(producers) if self._indexes else self._few

    def consumers_of(self, producers: range) -> Iterator[range]:
        for band in self.near_producers(producers):
            if consumers := band.consumers_of(producers):
                yield consumers

    def awaited(self, producers: range, among: Intervals | Both) -> Iterator[range]:
        """Yield ranges that include all of the `producers` that a consumer in `among` needs."""
        for band in self.near_producers(producers):
            for consumers in among.within(band.consumers_of(producers)):
                yield band.producers_of(consumers)
                if band.rule is Rule.ALL:
                    break

    def producers_of(self, consumers: range) -> list[range]:
        runs = (band.producers_of(consumers) for band in self.near_consumers(consumers))
        return [run for run in runs if run]

    def needed(self, consumers: range, among: Intervals | Both) -> Iterator[tuple[Band, range]]:
        """Yield the ranges of producers in `among` that `consumers` need.

        Unless a band is paired, only its first range is yielded, because later ranges do not change
        the answer.
        """
        for band in self.near_consumers(consumers):
            for producers in among.within(band.producers_of(consumers)):
                yield band, producers
                if band.rule is not Rule.PAIRED:
                    break
