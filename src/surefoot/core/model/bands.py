"""Find which jobs depend on which, across one edge between two steps.

A band is a rule that links a range of consumer positions to a range of producer positions.
"""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from operator import attrgetter

from surefoot.core.model.intervals import Intervals
from surefoot.spec.edges import Band, Rule

_Side = Callable[[Band], tuple[int, int]]
_CONSUMERS: _Side = attrgetter("consumer_start", "consumer_stop")
_PRODUCERS: _Side = attrgetter("producer_start", "producer_stop")
_FEW = 4


class _Index:
    """An index that finds the bands near a range of positions.

    Bands are grouped by width, so a lookup takes two binary searches in each group.
    """

    def __init__(self, bands: Sequence[Band], side: _Side) -> None:
        by_width = defaultdict(list)
        for band in sorted(bands, key=side):
            start, stop = side(band)
            by_width[1 << (stop - start).bit_length()].append(band)
        self._files = [(w, [side(b)[0] for b in filed], filed) for w, filed in by_width.items()]

    def near(self, positions: range) -> Iterator[Band]:
        """Yield the bands that may overlap `positions`.

        Later bands come first. They tend to be satisfied last, so a search for an unsatisfied band
        ends sooner.
        """
        for width, starts, bands in self._files:
            low = bisect_left(starts, positions.start - width + 1)
            for at in reversed(range(low, bisect_left(starts, positions.stop))):
                yield bands[at]


class Bands:
    """The bands of one edge, which can be looked up by producer or by consumer."""

    __slots__ = ("_by_consumer", "_by_producer", "_few")

    def __init__(self, bands: Sequence[Band]) -> None:
        is_few = len(bands) <= _FEW
        self._few = bands if is_few else ()
        self._by_consumer = None if is_few else _Index(bands, _CONSUMERS)
        self._by_producer = None if is_few else _Index(bands, _PRODUCERS)

    def consumers_of(self, producers: range) -> Iterator[range]:
        for band in self._by_producer.near(producers) if self._by_producer else self._few:
            if consumers := band.consumers_of(producers):
                yield consumers

    def producers_of(self, consumers: range) -> Iterator[range]:
        for band in self._by_consumer.near(consumers) if self._by_consumer else self._few:
            if producers := band.producers_of(consumers):
                yield producers

    def awaited(self, producers: range, among: Intervals) -> Iterator[range]:
        """Yield ranges that include all of the `producers` that a consumer in `among` needs."""
        for band in self._by_producer.near(producers) if self._by_producer else self._few:
            for consumers in among.within(band.consumers_of(producers)):
                yield band.producers_of(consumers)
                if band.rule is Rule.ALL:
                    break

    def needed(self, consumers: range, among: Intervals) -> Iterator[tuple[Band, range]]:
        """Yield the ranges of producers in `among` that `consumers` need.

        Unless a band is paired, only its first range is yielded, because later ranges do not change
        the answer.
        """
        for band in self._by_consumer.near(consumers) if self._by_consumer else self._few:
            for producers in among.within(band.producers_of(consumers)):
                yield band, producers
                if band.rule is not Rule.PAIRED:
                    break
