"""Pair the jobs of two steps by their items, for `after_each` and `after_previous`."""

from collections import defaultdict
from collections.abc import Iterator

from surefoot.errors import BadInput, TooLarge
from surefoot.spec.batch import Jobs
from surefoot.spec.edges import Band, EdgeBuilder, Need, Rule, runs_of
from surefoot.spec.items import Range, Table
from surefoot.spec.limits import MAX_WALKED_JOBS
from surefoot.spec.text import quoted

_Item = tuple[tuple[str, ...], int | None]
"""The key by which jobs are paired.

It has the values of the columns that both steps have, and the item's number if both steps have a
range.
"""


def pair(consumer: Jobs, producer: Jobs, is_previous: bool, edges: EdgeBuilder) -> None:
    """Add the edges that make each consumer job wait for the producer job with the same item.

    With `is_previous`, the job waits for the item before. If the producer has no such item, the job
    waits for nothing.
    """
    name = producer.spec.name
    need = Need.END if consumer.spec.always else Need.SUCCESS
    is_itself = consumer.spec.name == name
    if is_itself and not is_previous:
        raise BadInput(
            "after_each cannot name its own step, because each job would wait for itself. Did you "
            "mean after_previous?"
        )
    if is_itself and (len(consumer.items.sources) < 2 or not consumer.items.frames()):
        everyone = range(consumer.items.total)
        edges.add_band(name, need, Band.between(everyone, everyone, Rule.EARLIER))
    elif band := _pair_as_one_band(consumer, producer, is_previous):
        edges.add_band(name, need, band)
    else:
        for position, producers in _pair_job_by_job(consumer, producer, is_previous):
            others = (each for each in producers if not is_itself or each != position)
            for slot, run in enumerate(runs_of(others)):
                edges.add(position, name, need, run, (is_previous, slot))


def _pair_as_one_band(consumer: Jobs, producer: Jobs, is_previous: bool) -> Band | None:
    """Pair two simple ranges with one band, whatever their lengths and chunk sizes.

    Return None if the steps cannot be paired in this way.
    """
    mine, theirs = consumer.items.frames(), producer.items.frames()
    if not mine or not theirs or len(consumer.items.sources) + len(producer.items.sources) > 2:
        return None
    wanted, made = mine[1].as_one_run(), theirs[1].as_one_run()
    if (
        not wanted
        or not made
        or wanted.step != made.step
        or (wanted.start - made.start) % made.step
    ):
        return None
    shift = (wanted.start - made.start) // made.step - is_previous
    low, high = max(0, shift), min(len(made), shift + len(wanted))
    if low >= high:
        return None
    width, their_width = mine[1].chunk, theirs[1].chunk
    first, first_theirs = (low - shift) // width, low // their_width
    stop, stop_theirs = -(-(high - shift) // width), -(-high // their_width)
    shift += first * width - first_theirs * their_width
    return Band(first, stop, first_theirs, stop_theirs, Rule.PAIRED, width, their_width, shift)


def _pair_job_by_job(
    consumer: Jobs, producer: Jobs, is_previous: bool
) -> Iterator[tuple[int, list[int]]]:
    columns = [name for name in _columns(consumer) if name in _columns(producer)]
    by_number = bool(consumer.items.frames() and producer.items.frames())
    theirs = quoted(producer.spec.name)
    if not columns and not by_number:
        raise BadInput(
            f"this step has no placeholder in common with {theirs}, so their jobs cannot be "
            "paired. To wait for all the jobs of that step, use after."
        )
    producers_by_item: defaultdict[_Item, list[int]] = defaultdict(list)
    last: dict[tuple[str, ...], list[int]] = {}
    for position, item in _items(producer, columns, by_number):
        line = item[0] if by_number else ()
        producers_by_item[item] += last.get(line, ()) if is_previous else (position,)
        last[line] = [position]
    needs: defaultdict[int, list[int]] = defaultdict(list)
    for position, item in _items(consumer, columns, by_number):
        if item in producers_by_item:
            needs[position] += producers_by_item[item]
    if not needs:
        names = list(columns)
        if by_number:
            names.append("i")
        shared = ", ".join(f"{{{name}}}" for name in names)
        raise BadInput(
            f"no job of this step has the same {shared} as a job of {theirs}, so their jobs cannot "
            "be paired."
        )
    return iter(needs.items())


def _columns(jobs: Jobs) -> list[str]:
    return [name for each in jobs.items.sources if isinstance(each, Table) for name in each.columns]


def _items(jobs: Jobs, columns: list[str], by_number: bool) -> Iterator[tuple[int, _Item]]:
    chunks = [each.chunk or 1 for each in jobs.items.sources if isinstance(each, Range)]
    if jobs.items.total > MAX_WALKED_JOBS or (jobs.items.total - 1) * sum(chunks) > MAX_WALKED_JOBS:
        raise TooLarge(
            f"{quoted(jobs.spec.name)} has more than {MAX_WALKED_JOBS:,} items. Steps of that size "
            "can be paired only if each has one range, like 1-N, as its only source."
        )
    for position in range(jobs.items.total):
        values = jobs.values(position) if columns else {}
        shared = tuple(values[name] for name in columns)
        for number in (by_number and jobs.items.numbers(position)) or (None,):
            yield position, (shared, number)
