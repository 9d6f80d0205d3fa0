"""Combine a step's sources into items, and compute each job's values and number.

A table's rows are stored separately from its description, so that the server never has to hold all
of them in memory.
"""

from collections.abc import Callable, Collection, Iterator, Sequence
from math import prod
from typing import Annotated

import msgspec
from msgspec import Meta

from surefoot.errors import BadInput, TooLarge
from surefoot.spec.limits import MAX_JOBS_PER_BATCH
from surefoot.spec.ranges import Frames

CHUNK_NAMES = ("first", "last", "step", "range")
RESOURCE_NAMES = ("cpus", "memory_mb")


class Range(msgspec.Struct, frozen=True, tag="range", forbid_unknown_fields=True):
    """A source of items that is a range of numbers, optionally split into chunks."""

    text: str
    chunk: Annotated[int, Meta(ge=1, le=MAX_JOBS_PER_BATCH)] | None = None


class Table(msgspec.Struct, frozen=True, tag="table", forbid_unknown_fields=True):
    """A source of items that is a table. The rows themselves are sent and stored separately."""

    columns: Annotated[tuple[str, ...], Meta(min_length=1)]
    rows: Annotated[int, Meta(ge=1)]


Source = Range | Table
RowReader = Callable[[int, int], Sequence[str]]
"""A function that returns one row of a table, given the source's index and the row's index."""


class Items:
    """A step's items, computed by position without listing them all.

    The items are every combination of the sources, unless the sources are zipped.
    """

    def __init__(self, sources: Sequence[Source], zipped: bool = False) -> None:
        self.sources = sources
        self._zipped = zipped
        self._frames = {
            at: Frames(source.text, source.chunk or 1)
            for at, source in enumerate(sources)
            if isinstance(source, Range)
        }
        self._sizes = [
            source.rows if isinstance(source, Table) else self._frames[at].count
            for at, source in enumerate(sources)
        ]
        self.numbering = self._frames.get(0) if len(sources) == 1 else None
        """The range whose numbers name the jobs, if that range is the only source."""
        self.names = names_of(sources)
        self._total = self._sizes[0] if zipped and sources else prod(self._sizes)
        self._strides = [1 if zipped else prod(self._sizes[at + 1 :]) for at in range(len(sources))]
        self.is_chunked = any(isinstance(source, Range) and source.chunk for source in sources)
        self._check()

    @property
    def total(self) -> int:
        return self._total

    def unknown_names(self, position: int) -> Collection[str]:
        """Name the values that the job does not have yet, because it is a placeholder."""
        return ()

    def _check(self) -> None:
        defined = set(RESOURCE_NAMES)
        for name in self.names:
            if name in defined:
                other = "Surefoot itself" if name in RESOURCE_NAMES else "another source"
                raise BadInput(f"{{{name}}} is defined twice, by one source and by {other}.")
            defined.add(name)
        if self._zipped and len(set(self._sizes)) > 1:
            sizes = zip(self.sources, self._sizes, strict=True)
            listed = ", ".join(f"{{{_names(source)[0]}}} has {size:,}" for source, size in sizes)
            raise BadInput(f"zipped sources must have the same number of items, but {listed}.")
        if self._total > MAX_JOBS_PER_BATCH:
            raise TooLarge(
                f"the step has {self._total:,} jobs; the limit is {MAX_JOBS_PER_BATCH:,} in a "
                "batch."
            )

    def values(self, position: int, read_row: RowReader) -> list[str]:
        """Return one job's values, in the order of `names`. The last source changes fastest."""
        values: list[str] = []
        for at, source in enumerate(self.sources):
            index = self.index(position, at)
            if isinstance(source, Table):
                values += read_row(at, index)
                continue
            frames = self._frames[at]
            chunk = frames[index]
            first = frames.written(chunk[0])
            values.append(first)
            if source.chunk:
                last = frames.written(chunk[-1])
                values += (last, str(chunk.step), f"{first}-{last}x{chunk.step}")
        return values

    def index(self, position: int, source: int) -> int:
        return position // self._strides[source] % self._sizes[source]

    def positions(self, source: int, indexes: range) -> Iterator[range]:
        """Yield the positions of the jobs that use one of `indexes` from the given source."""
        stride = self._strides[source]
        for start in range(0, self.total, stride * self._sizes[source]):
            yield range(start + indexes.start * stride, start + indexes.stop * stride)

    def frames(self) -> tuple[int, Frames] | None:
        """Return the index and the frames of the source that is a range, if there is one.

        Only one is expected, because two sources may not define the same placeholder.
        """
        return next(iter(self._frames.items()), None)

    def numbers(self, position: int) -> range | None:
        found = self.frames()
        return found and found[1][self.index(position, found[0])]

    def chunk(self, position: int) -> list[str] | None:
        """Return the numbers in a job's chunk as text, or None if the step has no chunks."""
        if self.is_chunked:
            for at, frames in self._frames.items():
                return [frames.written(number) for number in frames[self.index(position, at)]]
        return None

    def number(self, position: int) -> int:
        """Return the number that identifies a job in its address, such as 7 in `12/align/7`."""
        return self.numbering[position][0] if self.numbering else position + 1

    def position(self, number: int) -> int | None:
        if self.numbering:
            return self.numbering.index(number)
        return number - 1 if 1 <= number <= self.total else None

    def has_strided_chunks(self) -> bool:
        return any(frames.has_strided_chunks() for frames in self._frames.values())


class GrowingItems(Items):
    """The first items of a range. Their number grows as jobs are added to the step."""

    def __init__(self, sources: Sequence[Source], count: Callable[[], int]) -> None:
        super().__init__(sources)
        self._count = count

    @property
    def total(self) -> int:
        return self._count()

    def position(self, number: int) -> int | None:
        return number - 1 if 1 <= number <= self.total else None


def names_of(sources: Sequence[Source]) -> tuple[str, ...]:
    return tuple(name for source in sources for name in _names(source))


def _names(source: Source) -> tuple[str, ...]:
    if isinstance(source, Table):
        return source.columns
    return CHUNK_NAMES if source.chunk else ("i",)
