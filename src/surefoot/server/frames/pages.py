"""Cut a step's frames into pages, in the order of their numbers.

A page is found by walking from a number, so its cost does not depend on the size of the step.
"""

from collections.abc import Iterator
from itertools import islice

from surefoot.ledger.reader import LedgerReader
from surefoot.ledger.selection import without_vacant
from surefoot.ledger.tables.steps import StepRow
from surefoot.protocol.frames import Frame, FramesPage, FramesQuery
from surefoot.server.frames.step_images import ResultImages, StepImages

_BEYOND_ALL_NUMBERS = 1 << 60


class _Walker:
    """Walks through a step's frames. A direction is 1 for upwards, and -1 for downwards."""

    def __init__(self, ledger: LedgerReader, step: StepRow, images: ResultImages) -> None:
        self._ledger = ledger
        self._step = step
        self._items = ledger.specs.step(step.id).items
        self.images = StepImages(ledger, step, images)

    def _numbers(self, start: int, direction: int) -> Iterator[int]:
        if numbering := self._items.numbering:
            every = 1 if self.images.has_number_for_each_frame else numbering.chunk
            yield from numbering.sorted_from(start, direction, every)
            return
        onwards = range(start - 1, self._step.total) if direction > 0 else range(start)
        runs = list(
            without_vacant(self._ledger, self._step, [range(self._step.total)]).within(onwards)
        )
        for run in runs[::direction]:
            yield from (position + 1 for position in run[::direction])

    def frames(self, start: int | None, image: int | None, direction: int) -> Iterator[Frame]:
        """Yield the frames from one image of the number `start` onwards, or from the step's end."""
        start = -direction * _BEYOND_ALL_NUMBERS if start is None else start
        for number in self._numbers(start, direction):
            images = self.images.images(number)
            indexes = range(len(images))
            if number == start and image is not None:
                indexes = indexes[image:] if direction > 0 else indexes[: image + 1]
            for index in indexes[::direction]:
                yield self.images.frame(number, index, images[index])

    def beside(self, frame: Frame, direction: int) -> Frame | None:
        return next(islice(self.frames(frame.number, frame.image, direction), 1, None), None)


def page(
    ledger: LedgerReader, step: StepRow, images: ResultImages, query: FramesQuery, may_steer: bool
) -> FramesPage:
    walker, items = _Walker(ledger, step, images), ledger.specs.step(step.id).items
    start, position = query.at, None if query.at is None else items.position(query.at)
    if position is not None and not walker.images.has_number_for_each_frame:
        start = items.number(position)  # Any number in a chunk names the chunk's job.

    def walk(start: int | None, image: int | None, direction: int) -> list[Frame]:
        return list(islice(walker.frames(start, image, direction), query.limit))[::direction]

    if query.backwards:
        frames = walk(start, query.image, -1)
        if len(frames) < query.limit:
            frames = walk(None, None, 1)
    else:
        frames = walk(start, query.image, 1) or walk(None, None, -1)
    return FramesPage(
        frames=frames,
        previous=walker.beside(frames[0], -1) if frames else None,
        next=walker.beside(frames[-1], 1) if frames else None,
        is_numbered_by_range=walker.images.is_numbered_by_range,
        is_elsewhere=query.at is not None and position is None,
        may_steer=may_steer,
    )
