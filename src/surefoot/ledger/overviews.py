"""Summarise any number of jobs in a bounded size: a grid of states and a sample of attempts."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from itertools import count
from typing import NamedTuple

import msgspec

from surefoot.ledger.addresses import JobRange
from surefoot.ledger.drivers.base import Row
from surefoot.ledger.job_queries import Reader
from surefoot.ledger.load_state import reason_from
from surefoot.protocol import codec
from surefoot.protocol.overviews import Cell, Grid, Sample
from surefoot.protocol.states import JobState
from surefoot.protocol.views import Counts
from surefoot.spec.edges import Need

_NOT_SUCCEEDED = [state for state in JobState if state is not JobState.SUCCEEDED]


class _Edge(msgspec.Struct):
    """An edge without its bands. There can be many bands, so they are not decoded."""

    producer: str
    need: Need


class Sampled(NamedTuple):
    """A sample of a step's attempts. `is_whole` is true if no attempt was left out."""

    samples: list[Sample]
    is_whole: bool


def steps_before(reader: Reader, batch: int) -> defaultdict[int, dict[str, bool]]:
    found: defaultdict[int, dict[str, bool]] = defaultdict(dict)
    for step, edges in reader.database.rows("edges_of_batch", batch=batch):
        for edge in codec.decode(edges, list[_Edge]):
            is_strict = found[step].get(edge.producer) or edge.need is not Need.END
            found[step][edge.producer] = is_strict
    return found


def _round_sizes() -> Iterator[int]:
    return (first * 10**power for power in count() for first in (1, 2, 5))


def grid(reader: Reader, part: JobRange, most: int) -> Grid:
    """Divide the jobs into at most `most` cells, and count the states in each cell.

    The count of succeeded jobs is found by subtraction, so their rows are never read, even if there
    are a million.
    """
    start, stop = part.positions.start, part.positions.stop
    size = next(each for each in _round_sizes() if each * most >= stop - start)
    others: defaultdict[int, Counter[str]] = defaultdict(Counter)
    for state in (each for each in _NOT_SUCCEEDED if part.step[each]):
        rows = reader.database.all("count_in_cells", state=state, size=size, **part.bounds())
        for cell, jobs in rows:
            others[cell][state.value] += jobs
    for status, run in reader.spans(part):
        cells = range((run.start - start) // size, (run.stop - 1 - start) // size + 1)
        if status.state is not JobState.SUCCEEDED:
            for cell in cells:
                low = start + cell * size
                others[cell][status.state.value] += min(run.stop, low + size) - max(run.start, low)
    number, found = reader.specs.step(part.step["id"]).items.number, []
    for cell, low in enumerate(range(start, stop, size)):
        high, counted = min(stop, low + size), others.get(cell) or dict[str, int]()
        counts = Counts(succeeded=high - low - sum(counted.values()), **counted)
        found.append(Cell(number(low), number(high - 1), counts))
    return Grid(start, size, found)


def sample(reader: Reader, part: JobRange, most: int) -> Sampled:
    database, bounds = reader.database, part.bounds()
    first, last = database.one("attempted_positions", **bounds)
    if first is None:
        return Sampled([], True)
    size, limit = -(-(last + 1 - first) // most), 3 * most
    spacing = bounds | {"start": first, "stop": last + 1, "size": size, "limit": limit}
    rows: list[Row] = database.all("spaced_attempts", **spacing)
    is_whole = size == 1 and len(rows) < limit
    if not is_whole:
        for state in (JobState.RUNNING, JobState.FAILED):
            rows += database.all(
                "attempts_of_first_in_state", state=state, limit=most // 10, **bounds
            )
    name, number = part.step["name"], reader.specs.step(part.step["id"]).items.number
    samples = {
        id_: Sample(name, number(at), node, start, end, reason_from(why), cpu, peak, bool(is_bound))
        for at, id_, node, start, end, why, cpu, peak, is_bound in rows
    }
    return Sampled(list(samples.values()), is_whole)
