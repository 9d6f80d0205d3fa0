"""Receive and check a submission without holding all of it in memory.

A submission is one line of JSON for the batch, then one line for each part.
"""

import os
from collections.abc import Iterable, Iterator
from typing import IO, Any, Protocol

from msgspec.structs import replace

from surefoot.errors import BadInput, TooLarge
from surefoot.ledger.tables.workflows import FormRunRow
from surefoot.server.http.bodies import decode
from surefoot.spec import paths
from surefoot.spec.batch import (
    ROWS_PER_PAGE,
    BatchSpec,
    Calls,
    Edges,
    Inputs,
    Offers,
    Page,
    Part,
    StepSpec,
    WorkflowFiles,
)
from surefoot.spec.batch_checks import check_batch
from surefoot.spec.files import File, ProducedInput, RemoteInput, is_valid_file, stored_user_files
from surefoot.spec.items import Table
from surefoot.spec.late_sources import ItemScope, LateSource, outer_items
from surefoot.spec.limits import MAX_SUBMISSION_LINE_BYTES, MAX_WORKFLOW_FILES_BYTES
from surefoot.spec.modes import SubmitterMode
from surefoot.spec.placeholders import is_number
from surefoot.spec.text import quoted
from surefoot.spec.units import format_bytes

_SLICE_BYTES, _LARGE_BYTES = 64 << 10, 512 << 10


def is_large(file: IO[bytes]) -> bool:
    size = file.seek(0, os.SEEK_END)
    file.seek(0)
    return size > _LARGE_BYTES


def _check_scopes(step: StepSpec, late: LateSource, rows: list[list[str]], line: str) -> None:
    total = outer_items(step.sources, late.source, step.zipped).total
    for outer, *patterns in rows:
        if outer and not (is_number(outer) and len(outer) < 12 and int(outer) < total):
            raise BadInput(f"{line} has a placeholder for an item that the step does not have.")
        for pattern in patterns:
            paths.matches(paths.normalize_source(pattern), "")


class Sender(Protocol):
    """The permissions of the user who sent a submission, as needed to check its inputs."""

    personal: str
    """The sender's personal project, which holds the files that they have just uploaded."""

    def unreadable(self, digests: Iterable[str]) -> list[str]: ...


class Submission:
    """A submission that has been checked in full, so that it cannot be refused half stored."""

    def __init__(self, file: IO[bytes], submitter: SubmitterMode = SubmitterMode.LOCAL) -> None:
        self.owner = ""
        self.sender: Sender | None = None
        self.checksum: str | None = None
        """A checksum of a form's values, which tells a resent form from a corrected one."""
        self.form_run: FormRunRow | None = None
        """The form that made the submission, if any. Its `batch` is set when it is saved."""
        self.is_large = is_large(file)
        self._file = file
        self.spec = decode(self._line(), BatchSpec, "line 1 of the submission")
        self.totals = check_batch(self.spec)
        self.needed_steps: set[tuple[int | None, str]] = set()
        """Each step that the submission refers to, as (batch, name).

        The batch is None unless the step belongs to an earlier batch.
        """
        self._parts_start = file.tell()
        self._reading_outside: set[int] = set()
        self._has_inputs = False
        self._calls_read = [0] * len(self.spec.steps)
        self._check_parts()
        # `reads_outside` and `is_foreign` protect the server's own files, so the caller's values
        # for them are not trusted.
        steps = (
            replace(s, reads_outside=at in self._reading_outside)
            for at, s in enumerate(self.spec.steps)
        )
        context = replace(self.spec.context, is_foreign=submitter is SubmitterMode.REMOTE)
        self.spec = replace(self.spec, steps=tuple(steps), context=context)

    @property
    def project(self) -> str:
        return self.spec.project or "default"

    def parts(self) -> Iterator[Part]:
        self._file.seek(self._parts_start)
        kind: Any = Part
        for number, line in enumerate(iter(self._line, b""), 2):
            yield decode(line, kind, f"line {number} of the submission")

    def slices(self) -> Iterator[list[Part]]:
        """Yield the parts in groups that are each small enough for one round."""
        parts, start = [], self._parts_start
        for part in self.parts():
            parts.append(part)
            if self._file.tell() - start > _SLICE_BYTES:
                yield parts
                parts, start = [], self._file.tell()
        yield parts

    def stored_inputs(self, parts: Iterable[Part]) -> Iterator[File]:
        if self._has_inputs:
            for part in parts:
                if isinstance(part, Inputs):
                    for _, _, found in part.bound:
                        yield from stored_user_files(found)
                elif isinstance(part, Calls):
                    yield from part.page.stored_files()
                elif isinstance(part, Offers):
                    yield from (f for offer in part.offers for f in offer.files if f.digest)

    def _line(self) -> bytes:
        line = self._file.readline(MAX_SUBMISSION_LINE_BYTES + 1)
        if len(line) > MAX_SUBMISSION_LINE_BYTES:
            limit = format_bytes(MAX_SUBMISSION_LINE_BYTES)
            raise TooLarge(
                f"a page of {ROWS_PER_PAGE} rows, or one input, may hold at most {limit}."
            )
        return line

    def _check_parts(self) -> None:
        tables = {
            (step_index, source_index): source
            for step_index, step in enumerate(self.spec.steps)
            for source_index, source in enumerate(step.sources)
            if isinstance(source, Table) and not (step.late and step.late.source == source_index)
        }
        rows_expected = {key: table.rows for key, table in tables.items()}
        for at, step in enumerate(self.spec.steps):
            self.needed_steps.update((None, each.step) for each in step.returns.values())
            if late := step.late:
                tables[at, late.source] = Table(ItemScope._fields, late.placeholders or 1)
                rows_expected[at, late.source] = late.placeholders
                if late.may_read_outside:
                    self._reading_outside.add(at)
                names = (*late.producers, *(pairing.producer for pairing in late.pairings))
                self.needed_steps.update((None, name) for name in names)
        for number, page in enumerate(self.parts(), 2):
            if page.step >= len(self.spec.steps):
                raise BadInput(
                    f"line {number} of the submission refers to step number {page.step + 1}, "
                    "which does not exist."
                )
            if not isinstance(page, Page):
                self._note(page)
                continue
            key = page.step, page.source
            due = min(ROWS_PER_PAGE, rows_expected.get(key, 0))
            line = f"line {number} of the submission"
            if not due:
                raise BadInput(f"{line} has rows for a source that expects no more rows.")
            if len(page.rows) != due:
                raise BadInput(f"{line} must have {due} rows, but it has {len(page.rows)}.")
            width = len(tables[key].columns)
            for row in page.rows:
                if len(row) != width:
                    raise BadInput(
                        f"{line} has a row of the wrong width: expected {width}, got {len(row)}."
                    )
            if (late := self.spec.steps[page.step].late) and late.source == page.source:
                _check_scopes(self.spec.steps[page.step], late, page.rows, line)
            rows_expected[key] -= due
        if missing := sum(rows_expected.values()):
            raise BadInput(f"the submission is incomplete: {missing:,} rows are missing.")
        for step, read in zip(self.spec.steps, self._calls_read, strict=True):
            if read != (stated := step.call.count if step.call else 0):
                raise BadInput(
                    f"the step {quoted(step.name)} is said to have {stated:,} calls, but the "
                    f"submission has {read:,}."
                )

    def _note(self, part: Part) -> None:
        if isinstance(part, Edges):
            self.needed_steps.update((None, edge.producer) for edge in part.edges)
        elif isinstance(part, Calls):
            part.page.check(self._calls_read[part.step], self.spec.steps[part.step].cache)
            self._calls_read[part.step] = part.page.positions.stop
            self._has_inputs = self._has_inputs or any(part.page.stored_files())
            self.needed_steps.update((None, s) for call in part.page.calls for s, _ in call.needs)
        elif isinstance(part, Offers):
            self._has_inputs = True
            if not all(offer.is_valid() for offer in part.offers):
                raise BadInput(
                    "an offered result has a file or a returned value that is not valid."
                )
        elif isinstance(part, WorkflowFiles):
            if sum(map(len, part.files.values())) > MAX_WORKFLOW_FILES_BYTES:
                limit = format_bytes(MAX_WORKFLOW_FILES_BYTES)
                raise TooLarge(f"the workflow's files may hold at most {limit} together.")
        elif isinstance(part, Inputs):
            self._has_inputs = True
            for reference in (each for _, _, found in part.bound for each in found):
                if isinstance(reference, ProducedInput):
                    self.needed_steps.add((reference.batch, reference.step))
                    for start in filter(None, reference.rebase or ()):
                        paths.normalize(start)
                    is_outside = reference.path.startswith("/") or bool(
                        reference.rebase and reference.rebase[1][:1] == "/"
                    )
                elif isinstance(reference, RemoteInput):
                    is_outside = bool(paths.normalize(reference.path))
                elif not reference.files:
                    raise BadInput(f"the input {quoted(reference.path)} lists no files.")
                elif not all(map(is_valid_file, reference.files)):
                    raise BadInput(
                        f"the input {quoted(reference.path)} lists a file whose path, checksum, "
                        "mode, size or date is not valid."
                    )
                else:
                    is_outside = any(
                        f.in_place or f.url or f.path[0] == "/" for f in reference.files
                    )
                if is_outside:
                    self._reading_outside.add(part.step)
