"""Run the jobs of one Snakemake run as one batch.

Similar jobs that are ready at the same time form one step.
"""

import os
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from msgspec.structs import replace

from surefoot.bridges.open_batches import NewStep, OpenBatch
from surefoot.client.api import format_why
from surefoot.client.submission import process_context
from surefoot.errors import BadInput, NotFound
from surefoot.protocol.states import UNFINISHED, JobState
from surefoot.spec.batch import StepSpec
from surefoot.spec.items import Table
from surefoot.spec.settings import Settings
from surefoot.spec.workflow.keys import SETTING_KEYS, with_changes

_RESOURCES = {
    "mem_mb": ("memory", "M"),
    "gpu": ("gpus", ""),
    "gpus": ("gpus", ""),
    "nvidia_gpu": ("gpus", ""),
    "runtime": ("timeout", "m"),
}
_OWN = "surefoot_"
_SNAKEMAKE_MEGABYTES = 256
"""Extra memory for each job, because limits are enforced and each job runs its own Snakemake."""


def _settings(job: Any, pool: str | None) -> Settings:
    written = {"cpus": str(max(1, job.threads)), "pool": pool or "none"}
    resources = dict(job.resources.items())
    for name, (key, unit) in _RESOURCES.items():
        if isinstance(amount := resources.get(name), int | float) and amount > 0:
            extra = _SNAKEMAKE_MEGABYTES if key == "memory" else 0
            written[key] = f"{amount + extra}{unit}"
    written |= {k.removeprefix(_OWN): str(v) for k, v in resources.items() if k.startswith(_OWN)}
    try:
        return with_changes(
            Settings(), written, lambda key: _OWN + key if key in SETTING_KEYS else key
        )
    except BadInput as error:
        raise BadInput(f"the resources of {job.name}: {error}") from None


def _wildcards(job: Any) -> str:
    return "" if job.is_group() else ",".join(f"{k}={v}" for k, v in job.wildcards_dict.items())


class SnakemakeRun:
    """Submits the jobs of one Snakemake run, and tracks how they end."""

    def __init__(
        self, directory: str, project: str | None, pool: str | None, variables: Mapping[str, str]
    ) -> None:
        self.ended: dict[str, str | None] = {}
        """The jobs that have ended, by address. The value explains a failure, or is None."""
        context = process_context(root := os.path.realpath(directory))
        context = replace(context, environment=context.environment | {"PWD": root, **variables})
        self._batch = OpenBatch(f"snakemake {os.path.basename(root)}", context, project)
        self._pool = pool
        self._warned: set[str] = set()
        self._unexplained: list[str] = []
        self._unfinished: set[str] = set()

    @property
    def rest_seconds(self) -> float:
        return self._batch.rest_seconds

    def submit(self, jobs: Sequence[tuple[Any, str]]) -> list[str]:
        """Submit pairs of a Snakemake job and its command, and return the address of each job."""
        alike: defaultdict[tuple[str, Settings], list[int]] = defaultdict(list)
        for at, (job, _) in enumerate(jobs):
            kind = job.groupid if job.is_group() else job.name
            alike[str(kind), _settings(job, self._pool)].append(at)
        steps, places = [], dict[int, str]()
        for (kind, settings), members in alike.items():
            name, table = self._batch.new_name(kind), Table(("wildcards", "command"), len(members))
            spec = StepSpec(
                name=name, run=None, sources=(table,), settings=settings, needs_project=True
            )
            rows = [[_wildcards(jobs[at][0]), jobs[at][1]] for at in members]
            steps.append(NewStep(spec, rows, {}, []))
            places |= {at: f"{name}/{number}" for number, at in enumerate(members, 1)}
        if steps:
            self._batch.add(steps)
        addresses = [f"{self._batch.id}/{places[at]}" for at in range(len(jobs))]
        self._unfinished.update(addresses)
        return addresses

    def catch_up(self) -> list[str]:
        """Record the jobs that have ended, and describe any new obstacles to the others."""
        try:
            self._note_ended_jobs()
        except NotFound as error:  # The ledger has lost the batch, so its jobs will never end.
            for address in list(self._unfinished):
                self._end(address, str(error))
        new = [each for each in self._batch.obstacles if each.message not in self._warned]
        self._warned.update(each.message for each in new)
        return list(map(format_why, new))

    def _note_ended_jobs(self) -> None:
        for job in self._batch.changed_jobs():
            if job.state is JobState.SUCCEEDED:
                self._end(job.id, None)
            elif job.state not in UNFINISHED:
                self._unexplained.append(job.id)
        while self._unexplained:
            address = self._unexplained[-1]
            self._end(address, format_why(self._batch.client.why(address)))
            self._unexplained.pop()

    def _end(self, address: str, failure: str | None) -> None:
        self.ended[address] = failure
        self._unfinished.discard(address)

    def cancel(self) -> None:
        self._batch.cancel()
