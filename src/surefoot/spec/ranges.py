"""Parse frame ranges and index their chunks, without listing every number.

A range is stored as a list of blocks. A block is a few arithmetic sequences ("runs") that repeat at
a fixed distance. This is the shape that remains when other runs are removed from a run. So
`1-900000000y3` takes no more memory than `1-9y3`.
"""

import re
from bisect import bisect_left, bisect_right, insort
from collections import defaultdict
from collections.abc import Iterator
from heapq import merge
from itertools import accumulate, pairwise
from math import gcd, lcm
from typing import NamedTuple

from surefoot.errors import BadInput, TooLarge
from surefoot.spec.text import quoted

_TERM = re.compile(r"(-?[0-9]+)(?:-(-?[0-9]+)(?:([xy:])(-?[0-9]+))?)?")
_MOST_DIGITS = 15
_MAX_WORK = 1_000_000


class _Block(NamedTuple):
    """A few runs that repeat, with each repetition moved by `shift`."""

    runs: list[range]
    repeats: int = 1
    shift: int = 0


class Frames:
    """The chunks of a range, in order. With a chunk size of 1, each chunk is one number."""

    def __init__(self, text: str, chunk: int = 1) -> None:
        self.chunk = chunk
        self._blocks = _RangeParser(text).blocks
        self._chunks_before_run = [
            [0, *accumulate(-(-len(run) // chunk) for run in block.runs)] for block in self._blocks
        ]
        sizes = zip(self._blocks, self._chunks_before_run, strict=True)
        self._chunks_before_block = [0, *accumulate(b.repeats * ends[-1] for b, ends in sizes)]
        self.count = self._chunks_before_block[-1]
        padded = re.findall(r"(?<![0-9xy:])0[0-9]+", text)
        self._digits = max(map(len, padded), default=0)
        if not self.count:
            raise BadInput(f"the range {quoted(text)} contains no numbers.")

    def __getitem__(self, index: int) -> range:
        at = bisect_right(self._chunks_before_block, index) - 1
        block, before_run = self._blocks[at], self._chunks_before_run[at]
        repeat, index = divmod(index - self._chunks_before_block[at], before_run[-1])
        at = bisect_right(before_run, index) - 1
        offset = (index - before_run[at]) * self.chunk
        return _shifted(block.runs[at][offset : offset + self.chunk], repeat * block.shift)

    def index(self, number: int) -> int | None:
        """Return the index of the chunk that contains `number`, or None if no chunk does."""
        for at, block in enumerate(self._blocks):
            repeat = (number - block.runs[0].start) // block.shift if block.shift else 0
            if not 0 <= repeat < block.repeats:
                continue
            before_run = self._chunks_before_run[at]
            unshifted = number - repeat * block.shift
            for before, run in zip(before_run, block.runs, strict=False):
                if unshifted in run:
                    within = before + run.index(unshifted) // self.chunk
                    return self._chunks_before_block[at] + repeat * before_run[-1] + within
        return None

    def sorted_from(self, start: int, direction: int, every: int = 1) -> Iterator[int]:
        """Yield the numbers from `start` upwards, or downwards if `direction` is -1.

        With `every` set to the chunk size, only the first number of each chunk is yielded.
        """
        runs = (
            _onwards(block, run[::every], start, direction)
            for block in self._blocks
            for run in block.runs
        )
        return merge(*runs, reverse=direction < 0)

    def chunks_by_step(self) -> Iterator[tuple[int, range]]:
        """Yield the indexes of consecutive chunks, with the distance between their numbers."""
        for at, block in enumerate(self._blocks):
            first, before_run = self._chunks_before_block[at], self._chunks_before_run[at]
            # The runs of a block are cut from one run, so they all have its step.
            yield block.runs[0].step, range(first, first + block.repeats * before_run[-1])

    def as_one_run(self) -> range | None:
        (first, *others) = self._blocks
        return first.runs[0] if not others and len(first.runs) == first.repeats == 1 else None

    def written(self, number: int) -> str:
        """Format a number with the zero padding that the user wrote in the range."""
        return str(number).zfill(self._digits + (number < 0))

    def has_strided_chunks(self) -> bool:
        runs = (run for block in self._blocks for run in block.runs)
        return self.chunk > 1 and any(len(run) > 1 and abs(run.step) > 1 for run in runs)


class _RangeParser:
    """Turns the text of a range into blocks, and leaves out numbers that already appeared."""

    def __init__(self, text: str) -> None:
        self.blocks: list[_Block] = []
        self._text = text
        self._work = 0
        # The earlier runs as (lowest, highest, step), grouped by width to find overlaps quickly.
        self._seen: dict[int, list[tuple[int, int, int]]] = defaultdict(list)
        for term in text.split(","):
            self._add_term(term.strip())

    def _add_term(self, term: str) -> None:
        if any(len(number) > _MOST_DIGITS for number in re.findall("[0-9]+", term)):
            raise self._refusal(term, f"has a number of more than {_MOST_DIGITS} digits.")
        if not (match := _TERM.fullmatch(term)):
            raise self._refusal(
                term,
                "is not a range. Write it like 7, 1-100, 1-100x5 (every fifth number), 1-100y5 "
                "(all except every fifth) or 1-100:5 (every fifth first, then the rest).",
            )
        first, last = int(match[1]), int(match[2] or match[1])
        step = int(match[4] or 1)
        if step == 0 or (step < 0 and first < last):
            raise self._refusal(term, f"has a step of {step}, which never reaches {last}.")
        step = abs(step)
        direction = 1 if first <= last else -1
        whole = range(first, last + direction, direction)
        if match[3] == "y":
            self._add(whole, without=whole[::step])
            if step * step < len(whole):
                self._remember(whole[offset::step] for offset in range(1, step))
            else:
                self._remember(whole[at + 1 : at + step] for at in range(0, len(whole), step))
            return
        while step:
            self._add(whole[::step])
            self._remember(iter([whole[::step]]))
            step = step // 2 if match[3] == ":" else 0

    def _refusal(self, term: str, problem: str) -> BadInput:
        within = f" in {quoted(self._text)}" if "," in self._text else ""
        return BadInput(f"{quoted(term)}{within} {problem}")

    def _remember(self, runs: Iterator[range]) -> None:
        for run in filter(None, runs):
            self._spend(1)
            low, high = sorted((run[0], run[-1]))
            insort(self._seen[(high - low).bit_length()], (low, high, abs(run.step)))

    def _add(self, run: range, without: range | None = None) -> None:
        low, high = sorted((run[0], run[-1]))
        earlier = [without] if without else []
        for width_bits, seen in self._seen.items():
            start = bisect_left(seen, (low - (1 << width_bits),))
            nearby = seen[start : bisect_left(seen, (high + 1,))]
            self._spend(len(nearby))
            earlier += [range(first, last + 1, step) for first, last, step in nearby]
        holes = [hole for other in earlier if (hole := _shared_indexes(run, other))]
        holes.sort(key=lambda hole: -hole.start)
        edges = {0, len(run), *(hole[0] for hole in holes), *(hole[-1] + 1 for hole in holes)}
        active: list[range] = []
        for start, stop in pairwise(sorted(edges)):
            active = [hole for hole in active if hole[-1] >= start]
            while holes and holes[-1].start == start:
                active.append(holes.pop())
            self._spend(len(active))
            self._add_stretch(run, start, stop, active)

    def _add_stretch(self, run: range, start: int, stop: int, holes: list[range]) -> None:
        """Add `run[start:stop]` without the indexes in `holes`. Each hole spans the whole slice."""
        if any(hole.step == 1 or len(hole) == 1 for hole in holes):
            return
        # Start the period at a hole, so that the end of a period does not split a run in two.
        first_hole = min([stop, *(start + (hole.start - start) % hole.step for hole in holes)])
        self._append(_Block([run[start:first_hole]]))
        if first_hole == stop:
            return
        period = lcm(*(hole.step for hole in holes))
        repeats, rest = divmod(stop - first_hole, period)
        if repeats:
            pattern = self._between(run, first_hole, first_hole + period, holes)
            self._append(_Block(pattern, repeats, period * run.step))
        for remaining in self._between(run, stop - rest, stop, holes):
            self._append(_Block([remaining]))

    def _between(self, run: range, start: int, stop: int, holes: list[range]) -> list[range]:
        cuts = [range(start + (hole.start - start) % hole.step, stop, hole.step) for hole in holes]
        self._spend(sum(map(len, cuts)))
        edges = sorted({start - 1, stop}.union(*cuts))
        return [run[left + 1 : right] for left, right in pairwise(edges) if right > left + 1]

    def _append(self, block: _Block) -> None:
        if not block.runs or not block.runs[0]:
            return
        run = block.runs[0]
        if len(block.runs) > 1 or (block.repeats > 1 and len(run) > 1):
            self.blocks.append(block)
            return
        if block.repeats > 1:
            run = range(run.start, run.start + block.repeats * block.shift, block.shift)
        if self.blocks and not self.blocks[-1].shift:
            before = self.blocks[-1].runs[0]
            if before.step == run.step and before[-1] + run.step == run.start:
                self.blocks.pop()
                run = range(before.start, run.stop, run.step)
        self.blocks.append(_Block([run]))

    def _spend(self, work: int) -> None:
        self._work += work
        if self._work > _MAX_WORK:
            raise TooLarge(
                f"the parts of the range {quoted(self._text)} overlap in too many ways. Write the "
                "numbers to a file, one on each line, and set lines: FILE (--lines FILE)."
            )


def _shifted(run: range, distance: int) -> range:
    return range(run.start + distance, run.stop + distance, run.step)


def _onwards(block: _Block, run: range, start: int, direction: int) -> Iterator[int]:
    """Yield the numbers in all the repetitions of a run, from `start` on in one direction."""

    def directed(numbers: range) -> range:
        return numbers if numbers.step * direction > 0 else numbers[::-1]

    run, shift = directed(run), block.shift or 1
    distances = directed(range(0, block.repeats * shift, shift))
    first = bisect_left(distances, direction * start, key=lambda d: direction * (run[-1] + d))
    for distance in distances[first:]:
        numbers = _shifted(run, distance)
        yield from numbers[bisect_left(numbers, direction * start, key=lambda n: direction * n) :]


def _shared_indexes(run: range, other: range) -> range:
    """Return the indexes into `run` of the numbers that `other` also holds."""
    divisor = gcd(run.step, other.step)
    if (other.start - run.start) % divisor:
        return range(0)
    period = abs(other.step) // divisor
    phase = (other.start - run.start) // divisor * pow(run.step // divisor, -1, period)
    near, far = sorted((other[0], other[-1]), reverse=run.step < 0)
    first = max(0, -((run.start - near) // run.step))
    last = min(len(run) - 1, (far - run.start) // run.step)
    return range(first + (phase - first) % period, last + 1, period)
