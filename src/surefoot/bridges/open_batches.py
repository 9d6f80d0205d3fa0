"""A batch that another tool adds steps to while it runs, and whose jobs that tool follows.

The tool has already done the planning, so the cost of a submission does not grow with the batch.
"""

import os
import re
import time
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from surefoot.client.api import Client
from surefoot.errors import NotFound
from surefoot.protocol import codec
from surefoot.protocol.states import UNFINISHED, Action, JobState
from surefoot.protocol.views import JobPage, JobView, StepStatus, Why
from surefoot.spec.batch import BatchSpec, Calls, Context, Part, StepSpec
from surefoot.spec.calls import CallPage
from surefoot.spec.edges import runs_of
from surefoot.spec.files import InputRequest, OutputPath, Reference
from surefoot.spec.graph.submission_parts import parts_of
from surefoot.spec.settings import GroupLimits
from surefoot.spec.text import printable

_LEAST_REST_SECONDS, _REST_PER_SECOND_OF_ASKING = 0.05, 10


class NewStep(NamedTuple):
    """A step to add to an `OpenBatch`, with its rows and files. Its jobs are numbered from 1."""

    spec: StepSpec
    rows: list[list[str]]
    bound: Mapping[InputRequest, list[Reference]]
    declared: list[tuple[int, OutputPath]]
    calls: CallPage | None = None


def _parts_of(at: int, step: NewStep) -> Iterator[Part]:
    edges = step.calls.edges() if step.calls else ()
    yield from parts_of(at, {0: step.rows}, edges, step.bound, step.declared)
    if step.calls:
        yield Calls(at, step.calls)


class _Followed(msgspec.Struct):
    first_open: int = 1
    ended: set[int] = set()
    """The numbers of the jobs that have ended, from `first_open` onwards."""
    running: set[int] = set()

    def has_seen(self, step: StepStatus) -> bool:
        ended = self.first_open - 1 + len(self.ended)
        return ended >= step.total - step.counts.unfinished and (
            len(self.running) >= step.counts.running
        )


class OpenBatch:
    """Adds steps to one batch over time, and reports which of their jobs start or end.

    One thread may call `add` while another calls `changed_jobs`.
    """

    def __init__(
        self, name: str, context: Context, project: str | None, limits: GroupLimits | None = None
    ) -> None:
        self.id: int | None = None
        self.client = Client()
        self.obstacles: list[Why] = []
        self.rest_seconds = _LEAST_REST_SECONDS
        """How long to wait before calling `changed_jobs` again."""
        self._spec = BatchSpec(
            name=printable(name)[:100],
            steps=(),
            context=context,
            project=project or os.environ.get("SUREFOOT_PROJECT") or None,
            groups={"": limits} if limits else {},
        )
        self._named: Counter[str] = Counter()
        self._followed: dict[str, _Followed] = {}

    def new_name(self, wanted: str) -> str:
        """Return a new step name in the group for `wanted`.

        Steps of one kind share a group, so that commands can address them together.
        """
        group = re.sub(r"[^\w-]+|^(?=[\d-])", "_", wanted, flags=re.ASCII)[:100] or "_"
        self._named[group] += 1
        return f"{group}.part{self._named[group]}"

    def add(self, steps: Sequence[NewStep]) -> None:
        spec = replace(self._spec, steps=tuple(step.spec for step in steps))
        parts = (part for at, step in enumerate(steps) for part in _parts_of(at, step))
        status = self.client.submit([codec.encode(each) + b"\n" for each in (spec, *parts)]).status
        self.client = self.client.following(status)
        self.id, self._spec = status.id, replace(self._spec, into=status.id, groups={})
        self._followed |= {step.spec.name: _Followed() for step in steps}

    def changed_jobs(self) -> list[JobView]:
        """Return the jobs that have started or ended since the last call.

        Raise `NotFound` if the ledger no longer has the jobs. There will then be no more updates.
        """
        if not (names := set(self._followed)):
            return []
        began, status = time.monotonic(), self.client.wait(str(self.id), 0)
        self.rest_seconds = max(
            _LEAST_REST_SECONDS, _REST_PER_SECOND_OF_ASKING * (time.monotonic() - began)
        )
        self.obstacles = status.obstacles
        if missing := names - {step.name for step in status.steps}:
            raise NotFound(
                f"batch {self.id} no longer has the step {min(missing)}: the ledger was restored "
                "from a backup that is older than the step."
            )
        return [
            job
            for step in status.steps
            if step.name in names
            for job in self._changed_jobs_of(step)
        ]

    def _changed_jobs_of(self, step: StepStatus) -> Iterator[JobView]:
        seen = self._followed[step.name]
        cursor: str | None = f"0.{seen.first_open - 1}"
        while cursor and not seen.has_seen(step):
            page = self.client.get("jobs", f"{self.id}/{step.name}", JobPage, None, cursor=cursor)
            cursor = page.cursor
            for job in page.jobs:
                number = int(job.id.rpartition("/")[2])
                if job.state not in UNFINISHED and number not in seen.ended:
                    seen.ended.add(number)
                    seen.running.discard(number)
                    yield job
                elif job.state is JobState.RUNNING and number not in seen.running:
                    seen.running.add(number)
                    yield job
        while seen.first_open in seen.ended:
            seen.ended.remove(seen.first_open)
            seen.first_open += 1
        if seen.first_open > step.total:
            del self._followed[step.name]

    def cancel(self) -> None:
        if self.id:
            with suppress(NotFound):  # After a restore there may be nothing left to cancel.
                self.client.control(Action.CANCEL, str(self.id))

    def cancel_jobs(self, addresses: Sequence[str]) -> None:
        """Cancel jobs, with one request for each run of consecutive job numbers.

        This works only for steps whose source is a range.
        """
        numbers: defaultdict[str, list[int]] = defaultdict(list)
        for step, _, number in (address.rpartition("/") for address in addresses):
            numbers[step].append(int(number))
        for step, listed in numbers.items():
            for run in runs_of(listed):
                self.client.filtered([f"i={run[0]}-{run[-1]}"]).control(Action.CANCEL, step)
