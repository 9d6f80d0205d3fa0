"""The bands of one edge, indexed from both sides."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from operator import attrgetter

from surefoot.core.jobs.intervals import Intervals
from surefoot.spec.edges import Band, Rule

_Side = Callable[[Band], tuple[int, int]]
_CONSUMERS: _Side = attrgetter("consumer_start", "consumer_stop")
_PRODUCERS: _Side = attrgetter("producer_start", "producer_stop")
_FEW = 4


class _Index:
    """Bands filed by width, so that those near a range are found by two searches for each."""

    def __init__(self, bands: Sequence[Band], side: _Side) -> None:
        by_width = defaultdict(list)
        for band in sorted(bands, key=side):
            start, stop = side(band)
            by_width[1 << (stop - start).bit_length()].append(band)
        self._files = [(w, [side(b)[0] for b in filed], filed) for w, filed in by_width.items()]

    def near(self, positions: range) -> Iterator[Band]:
        """The last come first: they tend to be the last to be met, so a search ends sooner."""
        for width, starts, bands in self._files:
            low = bisect_left(starts, positions.start - width + 1)
            for at in reversed(range(low, bisect_left(starts, positions.stop))):
                yield bands[at]


class Bands:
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

    def needed(self, consumers: range, among: Intervals) -> Iterator[tuple[Band, range]]:
        """List the producers in `among` that `consumers` need, as far as they make a difference."""
        for band in self._by_consumer.near(consumers) if self._by_consumer else self._few:
            for producers in among.within(band.producers_of(consumers)):
                yield band, producers
                if band.rule is not Rule.PAIRED:
                    break
