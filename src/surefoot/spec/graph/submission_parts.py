"""Split a step's data into submission parts that are each small enough to hold in memory."""

from collections.abc import Iterator, Mapping, Sequence

from surefoot.spec.batch import ROWS_PER_PAGE, Edges, Inputs, Outputs, Page, Part
from surefoot.spec.edges import Edge
from surefoot.spec.files import InputRequest, OutputPath, Reference

_ENTRIES_PER_PART = 4096
_BANDS_PER_EDGE = 100_000


def parts_of(
    step: int,
    tables: Mapping[int, list[list[str]]],
    edges: Sequence[Edge],
    bound: Mapping[InputRequest, list[Reference]],
    declared: list[tuple[int, OutputPath]],
) -> Iterator[Part]:
    for source, rows in tables.items():
        for start in range(0, len(rows), ROWS_PER_PAGE):
            yield Page(step, source, rows[start : start + ROWS_PER_PAGE])
    for edge in edges:
        for start in range(0, len(edge.bands), _BANDS_PER_EDGE):
            bands = edge.bands[start : start + _BANDS_PER_EDGE]
            yield Edges(step, [Edge(edge.producer, edge.need, bands)])
    part, size = Inputs(step, []), 0
    for (entry, text), references in bound.items():
        part.bound.append((entry, text, references))
        if (size := size + len(references)) >= _ENTRIES_PER_PART:
            yield part
            part, size = Inputs(step, []), 0
    if part.bound:
        yield part
    for start in range(0, len(declared), _ENTRIES_PER_PART):
        yield Outputs(step, declared[start : start + _ENTRIES_PER_PART])
