"""Find dependency cycles between jobs, without recursion.

A cycle between steps is not always an error, because two steps may wait for each other in turn,
frame by frame. So the jobs of such steps are checked one by one.
"""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from typing import TypeVar

from surefoot.errors import TooLarge
from surefoot.spec.edges import Band, Edge, Rule
from surefoot.spec.limits import MAX_WALKED_JOBS

T = TypeVar("T", bound=Hashable)
_Vertex = tuple[str, int] | tuple[str, int, int]
"""A vertex of the graph: one job, or a range of jobs that several other jobs may wait for."""


def reachable(starts: Iterable[T], following: Callable[[T], Iterable[T]]) -> dict[T, None]:
    found = dict.fromkeys(starts)
    todo = list(found)
    while todo:
        for each in following(todo.pop()):
            if each not in found:
                found[each] = None
                todo.append(each)
    return found


def cycles_from(starts: Iterable[T], following: Callable[[T], Iterable[T]]) -> Iterator[list[T]]:
    """Yield at most one cycle for each start vertex.

    Every reachable cycle shares a vertex with a cycle that is yielded, or with the path to it.
    """
    done: set[T] = set()
    for start in starts:
        path = {} if start in done else {start: iter(following(start))}
        while path:
            last = next(reversed(path))
            each = next(path[last], None)
            if each is None:
                done.add(path.popitem()[0])
            elif each in path:
                vertices = list(path)
                yield vertices[vertices.index(each) :]
                done.update(vertices)
                break
            elif each not in done:
                path[each] = iter(following(each))


def job_cycles(
    edges: Mapping[str, Sequence[Edge]], totals: Mapping[str, int]
) -> Iterator[list[tuple[str, int]]]:
    """Yield cycles in which each job waits for the next, at most one for each set of steps."""
    candidates = _steps_that_may_cycle(edges)
    if (total := sum(totals[step] for step in candidates)) > MAX_WALKED_JOBS:
        raise TooLarge(
            f"some steps wait for each other, and together they have {total:,} jobs. Surefoot can "
            f"check at most {MAX_WALKED_JOBS:,} jobs for cycles."
        )
    bands: defaultdict[tuple[str, int], list[tuple[str, Band]]] = defaultdict(list)
    for step in candidates:
        for edge in edges[step]:
            if edge.producer in candidates:
                for band in edge.bands:
                    for position in range(
                        band.consumer_start, min(band.consumer_stop, totals[step])
                    ):
                        bands[step, position].append((edge.producer, band))

    def following(vertex: _Vertex) -> Iterator[_Vertex]:
        if len(vertex) == 3:
            yield from (
                (vertex[0], at) for at in range(vertex[1], min(vertex[2], totals[vertex[0]]))
            )
            return
        for producer, band in bands.get(vertex, ()):
            run = band.producers_of(range(vertex[1], vertex[1] + 1))
            if run := run[-1:] if band.rule is Rule.EARLIER else run:
                yield producer, run.start, run.stop

    seen = set()
    starts: Iterable[_Vertex] = list(bands)
    for cycle in cycles_from(starts, following):
        jobs = [vertex for vertex in cycle if len(vertex) == 2]
        if (steps := frozenset(step for step, _ in jobs)) not in seen:
            seen.add(steps)
            yield jobs


def _steps_that_may_cycle(edges: Mapping[str, Sequence[Edge]]) -> dict[str, None]:
    """Return the steps that may be on a cycle.

    Steps with no producers or no consumers cannot be on one, so they are removed repeatedly.
    """
    needs = {
        step: {
            e.producer for e in own if e.producer in edges and e.bands[0].rule is not Rule.EARLIER
        }
        | {e.producer for e in own if e.producer == step and len(e.bands) > 1}
        for step, own in edges.items()
    }
    needed_by: dict[str, set[str]] = {step: set() for step in edges}
    for step, producers in needs.items():
        for producer in producers:
            needed_by[producer].add(step)
    left = dict.fromkeys(edges)
    todo = list(left)
    while todo:
        step = todo.pop()
        if step in left and not (needs[step] and needed_by[step]):
            del left[step]
            for producer in needs[step]:
                needed_by[producer].discard(step)
            for consumer in needed_by[step]:
                needs[consumer].discard(step)
            todo += (*needs[step], *needed_by[step])
    return left
