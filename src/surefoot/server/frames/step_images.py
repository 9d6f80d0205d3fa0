"""Find which images a step's jobs declare and have made, and which frame each image shows."""

import re
from collections import defaultdict
from collections.abc import Iterator
from functools import cache
from pathlib import PurePosixPath
from typing import NamedTuple

from surefoot.ledger import job_queries
from surefoot.ledger.addresses import JobRange
from surefoot.ledger.reader import LedgerReader
from surefoot.ledger.tables.steps import StepRow
from surefoot.protocol.frames import Frame
from surefoot.protocol.states import JobState
from surefoot.server.frames.sized_cache import SizedCache
from surefoot.spec.batch import StepSpec
from surefoot.spec.files import File, PathTemplate
from surefoot.spec.image_files import MAX_THUMBNAILED_BYTES, can_have_thumbnail, is_image
from surefoot.spec.items import CHUNK_NAMES
from surefoot.spec.produced_files import ProducedFiles

_RESULTS_SAMPLED = 8
_FILES_KEPT = 30_000
_DIGITS = re.compile(r"([0-9]{1,18})")


class Image(NamedTuple):
    """An image that a job declares or has made."""

    path: str
    file: File | None = None
    frame: int | None = None
    """The number in the job's chunk that the image shows, if that is known."""


class ResultImages:
    """Lists the images among a result's files. A result never changes, so the lists are kept."""

    def __init__(self) -> None:
        self._kept: SizedCache[ProducedFiles] = SizedCache(
            _FILES_KEPT, lambda made: 1 + len(made.files)
        )

    def of(self, ledger: LedgerReader, result: int) -> ProducedFiles:
        if (made := self._kept.get(result)) is None:
            images = (file for file in ledger.results.files(result) if is_image(file.path))
            made = ProducedFiles(sorted(images, key=_in_natural_order))
            self._kept.put(result, made)
        return made

    def are_made_by(self, ledger: LedgerReader, step: StepRow) -> bool:
        """Judge by the declared outputs, or else by the step's first few results."""
        if (declared := declares_images(ledger.specs.step(step.id).spec)) is not None:
            return declared
        results = ledger.results.current(step.id, range(step.total), _RESULTS_SAMPLED)
        return any(self.of(ledger, row.result).files for row in results)


def declares_images(spec: StepSpec) -> bool | None:
    """Return None if the paths cannot tell, because one is a directory or ends in a value."""
    if any(is_image(output.path) for output in spec.outputs):
        return True
    return None if any(output.path.endswith(("/", "}")) for output in spec.outputs) else False


def _in_natural_order(file: File) -> list[str | int]:
    """A sort key that puts 9.png before 10.png."""
    return [int(part) if at % 2 else part for at, part in enumerate(_DIGITS.split(file.path))]


def _is_per_frame(template: PathTemplate) -> bool:
    return any(field.name == "i" for field in template.fields)


class _JobImages:
    """The images of one job."""

    def __init__(self, ledger: LedgerReader, job: JobRange, images: ResultImages) -> None:
        stored, position = ledger.specs.step(job.step.id), job.positions.start
        self.address = stored.address(position)
        self.state = job_queries.jobs(ledger, job, 1)[0].status.state
        self.values = stored.jobs.values(position)
        self._items = stored.items
        self.chunk = self._items.numbers(position) if self._items.is_chunked else None
        is_placeholder = self._items.unknown_names(position)
        self._templates = [] if is_placeholder else stored.jobs.files.outputs
        self._named = stored.jobs.named(position)
        results = list(ledger.results.current(job.step.id, job.positions, 1))
        self._made = images.of(ledger, results[0].result) if results else ProducedFiles([])
        self._shared = self._shared_images()

    def written(self, frame: int) -> str:
        found = self._items.frames()
        return found[1].written(frame) if found else str(frame)

    def of_frame(self, frame: int) -> list[Image]:
        """List the images of one frame of the job's chunk."""
        named = self._named | {"i": self.written(frame)}
        own = [
            image._replace(frame=frame)
            for template in filter(_is_per_frame, self._templates)
            for image in self._declared(template, named)
        ]
        return own + self._shared.get(frame, [])

    def all(self) -> list[Image]:
        if self.chunk is None:
            return self._shared[None]
        return [image for frame in sorted(self.chunk) for image in self.of_frame(frame)]

    def _declared(self, template: PathTemplate, named: dict[str, str]) -> Iterator[Image]:
        for path in template.texts(named, None):
            if path.endswith("/"):
                yield from (Image(file.path, file) for file in self._made.at(path) if file.digest)
            elif is_image(path):
                yield Image(path, next((f for f in self._made.at(path) if f.path == path), None))

    def _shared_images(self) -> dict[int | None, list[Image]]:
        """Group by frame the images whose declared paths are the same for a whole chunk."""
        if self.chunk is None:
            found = (each for t in self._templates for each in self._declared(t, self._named))
            return {None: list({image.path: image for image in found}.values())}
        by_frame: dict[int | None, list[Image]] = defaultdict(list)
        for template in self._templates:
            if _is_per_frame(template):
                continue
            images = list(self._declared(template, self._named))
            paths = [image.path for image in images]
            frames = frames_in_names(paths, self.chunk) if _is_directory(template) else None
            if frames is None:
                by_frame[self.chunk[0]] += images
            else:
                for image, frame in zip(images, frames, strict=True):
                    by_frame[frame].append(image._replace(frame=frame))
        return by_frame


def _is_directory(template: PathTemplate) -> bool:
    return template.entry.path.endswith("/")


def frames_in_names(paths: list[str], chunk: range) -> list[int] | None:
    """Read each file's frame from its name, or return None if the names do not give frames.

    A name such as `shot2.0001.v003.png` has several numbers. The frame is the number that is always
    in the chunk and varies the most. Among equals, it is the last.
    """
    if not paths:
        return []
    numbers = [map(int, _DIGITS.findall(PurePosixPath(path).stem)[::-1]) for path in paths]
    columns = [
        list(column)
        for column in zip(*numbers, strict=False)
        if all(number in chunk for number in column)
    ]
    return max(columns, key=lambda column: len(set(column)), default=None)


class StepImages:
    """Looks up a step's images by number. Each job is read once."""

    def __init__(self, ledger: LedgerReader, step: StepRow, images: ResultImages) -> None:
        self._ledger = ledger
        stored = ledger.specs.step(step.id)
        self._items = stored.items
        self._job_at = cache(
            lambda at: _JobImages(ledger, JobRange(step, range(at, at + 1)), images)
        )
        self.is_numbered_by_range = self._items.numbering is not None
        self.has_number_for_each_frame = (
            self.is_numbered_by_range
            and self._items.is_chunked
            and any(_is_per_frame(t) or _is_directory(t) for t in stored.jobs.files.outputs)
        )

    def _job(self, number: int) -> _JobImages:
        position = self._items.position(number)
        assert position is not None
        return self._job_at(position)

    def images(self, number: int) -> list[Image]:
        """List the images that have a number. If there are none, an empty one keeps the place."""
        job = self._job(number)
        if self.has_number_for_each_frame:
            return job.of_frame(number) or [Image("", frame=number)]
        return job.all() or [Image("")]

    def frame(self, number: int, index: int, image: Image) -> Frame:
        job, file = self._job(number), image.file
        values = job.values
        if image.frame is not None:
            values = {name: value for name, value in values.items() if name not in CHUNK_NAMES}
            values["i"] = job.written(image.frame)
        frame = Frame(
            number=number,
            image=index,
            job=job.address,
            state=job.state,
            values=values,
            path=image.path,
            file=file,
        )
        if file is None:
            frame.problem = "not_made" if job.state is JobState.SUCCEEDED else None
        elif self._ledger.objects.tombstones([file.digest]):
            frame.file, frame.problem = None, "not_stored"
        elif not file.size:
            frame.problem = "empty"
        elif not can_have_thumbnail(file.path):
            frame.problem = "format"
        elif file.size > MAX_THUMBNAILED_BYTES:
            frame.problem = "too_large"
        return frame
