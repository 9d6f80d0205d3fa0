"""Pair the jobs of two steps by their items, for `after_each`, `after_previous` and returns."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator

from surefoot.errors import BadInput, TooLarge
from surefoot.spec.batch import Jobs, StepSpec
from surefoot.spec.edges import Band, EdgeBuilder, Need, Rule, runs_of
from surefoot.spec.items import Range, Table
from surefoot.spec.limits import MAX_WALKED_JOBS
from surefoot.spec.text import quoted

_Item = tuple[tuple[str, ...], int | None]
"""The key by which jobs are paired.

It has the values of the columns that both steps have, and the item's number if both steps have a
range.
"""


def paired_need(consumer: StepSpec, is_previous: bool) -> Need:
    if consumer.always:
        return Need.END
    return Need.SUCCESS if is_previous else Need.RESULT


def pair(consumer: Jobs, producer: Jobs, is_previous: bool, edges: EdgeBuilder) -> None:
    """Add the edges that make each consumer job wait for the producer job with the same item.

    With `is_previous`, the job waits for the item before. If the producer has no such item, the job
    waits for nothing.
    """
    name = producer.spec.name
    need = paired_need(consumer.spec, is_previous)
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


class Partners:
    """Finds the jobs of a producer that have the same item as a job of another step."""

    def __init__(self, consumer: Jobs, producer: Jobs, unknown: Collection[str] = ()) -> None:
        """`unknown` names the values to ignore, because the jobs of one side are placeholders."""
        theirs = _columns(producer)
        self.columns = [n for n in _columns(consumer) if n in theirs and n not in unknown]
        frames = consumer.items.frames(), producer.items.frames()
        self.by_number = all(frames) and not {"i", "first"}.intersection(unknown)
        self._producer = producer
        self._by_item: defaultdict[_Item, list[int]] = defaultdict(list)

    @property
    def have_names_in_common(self) -> bool:
        return bool(self.columns or self.by_number)

    @property
    def has_repeats(self) -> bool:
        return any(len(positions) > 1 for positions in self._by_item.values())

    def names_in_words(self) -> str:
        names = (*self.columns, *(["i"] if self.by_number else []))
        return ", ".join(f"{{{name}}}" for name in names)

    def among(self, positions: Iterable[int], is_previous: bool = False) -> "Partners":
        """Index these jobs of the producer."""
        _check_size(self._producer)
        last: dict[tuple[str, ...], list[int]] = {}
        for position in positions:
            for item in self._items(self._producer, position):
                line = item[0] if self.by_number else ()
                self._by_item[item] += last.get(line, ()) if is_previous else (position,)
                last[line] = [position]
        return self

    def of(self, consumer: Jobs, position: int) -> list[int] | None:
        """List the producer's jobs for a consumer's job, or None if it does not have that item."""
        known = [item for item in self._items(consumer, position) if item in self._by_item]
        return [each for item in known for each in self._by_item[item]] if known else None

    def _items(self, jobs: Jobs, position: int) -> list[_Item]:
        values = jobs.values(position) if self.columns else {}
        shared = tuple(values[name] for name in self.columns)
        numbers = (self.by_number and jobs.items.numbers(position)) or (None,)
        return [(shared, number) for number in numbers]


def check_pairable(partners: Partners, producer: str) -> None:
    if not partners.have_names_in_common:
        raise BadInput(
            f"this step has no placeholder in common with {quoted(producer)}, so their jobs cannot "
            "be paired. To wait for all the jobs of that step, use after."
        )


def no_pairs(partners: Partners, producer: str) -> BadInput:
    return BadInput(
        f"no job of this step has the same {partners.names_in_words()} as a job of "
        f"{quoted(producer)}, so their jobs cannot be paired."
    )


def _pair_job_by_job(
    consumer: Jobs, producer: Jobs, is_previous: bool
) -> Iterator[tuple[int, list[int]]]:
    check_pairable(partners := Partners(consumer, producer), producer.spec.name)
    partners.among(range(producer.items.total), is_previous)
    _check_size(consumer)
    found = ((at, partners.of(consumer, at)) for at in range(consumer.items.total))
    needs = [(position, producers) for position, producers in found if producers is not None]
    if not needs:
        raise no_pairs(partners, producer.spec.name)
    return iter(needs)


def _columns(jobs: Jobs) -> list[str]:
    tables = (source for source in jobs.items.sources if isinstance(source, Table))
    return [name for table in tables for name in table.columns if name not in jobs.spec.lists]


def _check_size(jobs: Jobs) -> None:
    total = jobs.items.total
    chunks = [each.chunk or 1 for each in jobs.items.sources if isinstance(each, Range)]
    if total > MAX_WALKED_JOBS or (total - 1) * sum(chunks) > MAX_WALKED_JOBS:
        raise TooLarge(
            f"{quoted(jobs.spec.name)} has more than {MAX_WALKED_JOBS:,} items. Steps of that size "
            "can be paired only if each has one range, like 1-N, as its only source."
        )
