"""Resolve an address, such as `12/align/7`, to the batch, steps and jobs that it covers."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import NamedTuple

from surefoot.core.model.intervals import Intervals
from surefoot.errors import BadInput, NotFound, TooLarge
from surefoot.ledger.reader import LedgerReader
from surefoot.ledger.spec_cache import Specs, StoredStep
from surefoot.ledger.tables.batches import BatchRow
from surefoot.ledger.tables.steps import StepRow
from surefoot.protocol.addresses import parse_address, parse_where
from surefoot.spec.edges import runs_of
from surefoot.spec.items import CHUNK_NAMES, Table
from surefoot.spec.ranges import Frames
from surefoot.spec.text import counted, near_miss, printable, quoted, shortened, suggestion

_MAX_PIECES = 100_000

_WIDEST_GAP = 32
"""Reading this many unwanted rows costs about as much as a few more queries."""


class JobRange(NamedTuple):
    """Consecutive jobs of one step, identified by their positions in the step."""

    step: StepRow
    positions: range

    def only(self, position: int) -> "JobRange":
        return JobRange(self.step, range(position, position + 1))

    def starting_at(self, position: int) -> "JobRange":
        return JobRange(self.step, range(max(position, self.positions.start), self.positions.stop))


def join_nearby(parts: Iterable[JobRange]) -> Iterator[tuple[JobRange, list[range]]]:
    """Group parts that are close together, so that one query can read each group.

    Yield the range that covers a group, and the positions of the group's parts.
    """
    step: StepRow | None = None
    group: list[range] = []
    for part in parts:
        is_same_step = step is not None and step.id == part.step.id
        if is_same_step and 0 <= part.positions.start - group[-1].stop <= _WIDEST_GAP:
            group.append(part.positions)
            continue
        if step is not None:
            yield JobRange(step, range(group[0].start, group[-1].stop)), group
        step, group = part.step, [part.positions]
    if step is not None:
        yield JobRange(step, range(group[0].start, group[-1].stop)), group


class Scope(NamedTuple):
    """The jobs that an address selects: a batch, a group, a step or a single job."""

    address: str
    batch: BatchRow
    parts: list[JobRange]
    is_job: bool = False
    group: str | None = None
    """The group's name, or "" if the scope is a whole batch with several steps. Otherwise None."""
    is_filtered: bool = False
    """True if `--where` has left out some of the jobs at the address."""

    def single_job(self, what: str) -> JobRange:
        if len(self.parts) > 1 or len(self.parts[0].positions) > 1:
            raise BadInput(
                f"{what} needs the address of one job, but {self.address} has several jobs."
            )
        return self.parts[0]

    def positions_by_step(self) -> dict[int, Intervals]:
        covered: defaultdict[int, Intervals] = defaultdict(Intervals)
        for part in self.parts:
            covered[part.step.id].add(part.positions)
        return covered


def whole_batch(ledger: LedgerReader, batch: BatchRow) -> Scope:
    parts = [JobRange(step, range(step.total)) for step in ledger.steps.of_batch(batch.id)]
    return Scope(str(batch.id), batch, parts, group="" if len(parts) > 1 else None)


def resolve(ledger: LedgerReader, text: str, where: Sequence[str] = ()) -> Scope:
    return narrowed(ledger, _resolve(ledger, text), where)


def narrowed(ledger: LedgerReader, scope: Scope, where: Sequence[str]) -> Scope:
    """Keep the jobs whose values match every condition. Raise `NotFound` if none does."""
    kept = scope
    for at, condition in enumerate(where):
        if not (found := _narrowed(ledger.specs, kept, *parse_where(condition))):
            raise _no_match(ledger.specs, scope, where[: at + 1])
        kept = found
    return kept


def _no_match(specs: Specs, scope: Scope, conditions: Sequence[str]) -> NotFound:
    """Explain that the last of `conditions` left no job."""
    names: dict[str, None] = {}
    for step in scope.positions_by_step():
        items = specs.step(step).items
        names |= dict.fromkeys((*items.names, *(["i"] if items.is_chunked else [])))
    name, _ = parse_where(conditions[-1])
    hint = "" if name in names else f" {_unknown_name(name, names)}"
    return NotFound(f"no job of {scope.address} has {' and '.join(map(quoted, conditions))}.{hint}")


def with_numbers(ledger: LedgerReader, scope: Scope, text: str) -> Scope:
    """Keep the jobs of one step that are named, as in an address, by the numbers of a range."""
    if len(scope.positions_by_step()) > 1:
        raise BadInput(f"numbers name the jobs of one step, but {scope.address} has several steps.")
    items = ledger.specs.step(scope.parts[0].step.id).items
    numbering, wanted = items.numbering or Frames(f"1-{items.total}"), Frames(text)
    try:
        named = Intervals(_chunks_holding(numbering, wanted))
    except TooLarge:
        raise TooLarge(f"a list of ranges may name at most {_MAX_PIECES:,} numbers.") from None
    parts = [JobRange(step, run) for step, among in scope.parts for run in named.within(among)]
    if not parts:
        raise NotFound(f"{scope.address} has nothing with the number {quoted(text)}.")
    return scope._replace(parts=parts, is_filtered=True)


def with_jobs(ledger: LedgerReader, scope: Scope, addresses: Iterable[str]) -> Scope:
    """Keep the jobs that are named by `addresses`, all of which must be in the scope's batch."""
    named: defaultdict[int, Intervals] = defaultdict(Intervals)
    for text in addresses:
        if parse_address(text).batch != scope.batch.id:
            raise BadInput(f"{quoted(text)} is not in batch {scope.batch.id}.")
        for step, positions in _resolve(ledger, text).parts:
            named[step.id].add(positions)
    parts = [JobRange(s, run) for s, among in scope.parts for run in named[s.id].within(among)]
    if not parts:
        raise NotFound(f"{scope.address} has none of these jobs.")
    return scope._replace(parts=parts, is_filtered=True)


def find_batch(ledger: LedgerReader, number: int | None) -> BatchRow:
    if batch := ledger.batches.last() if number is None else ledger.batches.get(number):
        return batch
    if not (last := ledger.settings.counters().last_batch):
        raise NotFound(f"there is no batch {number or 'last'}: nothing has been submitted.")
    if (number or 0) > last:
        raise NotFound(f"there is no batch {number}. The latest batch is {last}.")
    raise NotFound(f"there is no batch {number or last} any more: its history has been removed.")


def _resolve(ledger: LedgerReader, text: str) -> Scope:
    address = parse_address(text)
    batch = find_batch(ledger, address.batch)
    if address.step is None:
        return whole_batch(ledger, batch)

    steps = ledger.steps.named(batch.id, address.step)
    if address.job is not None:
        steps = [step for step in steps if step.name == address.step]
    if not steps:
        names = [step.name for step in ledger.steps.of_batch(batch.id)]
        hint = suggestion(address.step, names)
        if address.step.lstrip("-").isdigit():
            hint = f"A job's address is like {batch.id}/{names[0]}/7."
        raise NotFound(f"batch {batch.id} has no step {quoted(address.step)}. {hint}")
    parts = [JobRange(step, range(step.total)) for step in steps]
    if address.job is None:
        group = address.step if [step.name for step in steps] != [address.step] else None
        return Scope(f"{batch.id}/{address.step}", batch, parts, group=group)

    (part,) = parts
    stored = ledger.specs.step(part.step.id)
    items = stored.items
    position = items.position(address.job)
    if position is None:
        raise NotFound(
            f"{batch.id}/{address.step} has no job {address.job}. It has "
            f"{counted(items.total, 'job')}, from {items.number(0)} to "
            f"{items.number(items.total - 1)}."
        )
    return Scope(stored.address(position), batch, [part.only(position)], True)


def _narrowed(specs: Specs, scope: Scope, name: str, value: str) -> Scope | None:
    parts: list[JobRange] = []
    found: dict[int, Intervals] = {}
    for step, positions in scope.parts:
        if step.id not in found:
            found[step.id] = Intervals(_capped(_matching(specs.step(step.id), name, value)))
        parts += (JobRange(step, interval) for interval in found[step.id].within(positions))
    if not parts:
        return None
    if len(parts) == len(parts[0].positions) == 1:
        address = specs.step(parts[0].step.id).address(parts[0].positions.start)
        return Scope(address, scope.batch, parts, True)
    return scope._replace(
        parts=parts, group=None, is_filtered=scope.is_filtered or parts != scope.parts
    )


def _unknown_name(name: str, names: Collection[str]) -> str:
    if not names:
        return "Its jobs have no values."
    likely = near_miss(name, names)
    guess = f" Did you mean {quoted(likely)}?" if likely else ""
    listed = shortened(printable(", ".join(names)), 1000)
    return f"No item has a value named {quoted(name)}.{guess} The names are: {listed}."


def _matching(stored: StoredStep, name: str, value: str) -> Iterator[range]:
    items = stored.items
    if stored.spec.is_dynamic:
        yield from _matching_job_by_job(stored, name, value)
        return
    for at, source in enumerate(items.sources):
        if isinstance(source, Table) and name in source.columns:
            column = source.columns.index(name)
            cells = [stored.row(at, row)[column] for row in range(source.rows)]
            wanted = _wanted(value, cells)
            for rows in runs_of(row for row, cell in enumerate(cells) if cell in wanted):
                yield from items.positions(at, rows)
    if (found := items.frames()) and (name == "i" or (items.is_chunked and name in CHUNK_NAMES)):
        for chunks in _chunks_named(found[1], name, value):
            yield from items.positions(found[0], chunks)


def _matching_job_by_job(stored: StoredStep, name: str, value: str) -> Iterator[range]:
    items, found = stored.items, stored.items.frames()
    positions = range(items.total)
    if found and (name == "i" or (items.is_chunked and name in CHUNK_NAMES)):
        chunks = Intervals(_chunks_named(found[1], name, value))
        return runs_of(at for at in positions if items.index(at, found[0]) in chunks)
    cells = [stored.jobs.values(at).get(name) for at in positions] if name in items.names else []
    wanted = _wanted(value, cells)
    return runs_of(at for at, cell in enumerate(cells) if cell in wanted)


def _wanted(value: str, cells: Iterable[str | None]) -> set[str]:
    """Return the cells that `value` means: itself, or else each entry of a list with commas.

    A phone turns an apostrophe into a curly one, and people put a space after a comma. Both are
    forgiven, but only if no cell is exactly as it was typed.
    """
    known = set(cells)

    def spelling(text: str) -> str | None:
        spellings = (text, text.strip(), text.strip().replace("\u2019", "'"))
        return next((each for each in spellings if each in known), None)

    if (whole := spelling(value)) is not None:
        return {whole}
    return {each for each in map(spelling, value.split(",")) if each is not None}


def _chunks_named(frames: Frames, name: str, value: str) -> Iterator[range]:
    if name != "step":
        return _chunks_holding(frames, Frames(value))
    steps = {each.strip() for each in value.split(",")}
    return _capped(chunks for step, chunks in frames.chunks_by_step() if str(step) in steps)


def _chunks_holding(frames: Frames, wanted: Frames) -> Iterator[range]:
    run, asked = frames.as_one_run(), wanted.as_one_run()
    if run and asked and abs(asked.step) == 1:
        near, far = sorted((asked[0], asked[-1]), reverse=run.step < 0)
        first = max(0, -((run.start - near) // run.step))
        last = min(len(run) - 1, (far - run.start) // run.step)
        if first <= last:
            yield range(first // frames.chunk, last // frames.chunk + 1)
        return
    numbers = _capped(wanted[at] for at in range(wanted.count))
    yield from runs_of(at for (number,) in numbers if (at := frames.index(number)) is not None)


def _capped(pieces: Iterator[range]) -> Iterator[range]:
    for count, piece in enumerate(pieces, 1):
        if count > _MAX_PIECES:
            raise TooLarge(
                f"--where selects more than the limit of {_MAX_PIECES:,} separate ranges of jobs."
            )
        yield piece
