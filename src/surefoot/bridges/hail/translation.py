"""Build a Surefoot batch from the jobs of a Hail batch that have not been submitted yet."""

from dataclasses import dataclass, field
from shlex import quote
from typing import Any

from hailtop.batch.job import PythonJob

from surefoot.bridges.hail import scripts
from surefoot.bridges.hail.files import JobFiles, local
from surefoot.bridges.hail.names import described, step_names
from surefoot.bridges.hail.ordering import check_order, waited_for
from surefoot.bridges.hail.python_calls import PythonCalls
from surefoot.bridges.hail.runs import Run
from surefoot.bridges.hail.settings import ignored_settings, keys_of
from surefoot.client.batches import Batch
from surefoot.client.handles import Handle
from surefoot.client.objects.jobs import Job
from surefoot.errors import BadInput
from surefoot.spec.text import printable, quoted
from surefoot.spec.workflow.schema import BatchKeys, Defaults


@dataclass
class History:
    """What the earlier calls of one Hail batch's `run` have submitted."""

    latest: Run | None = None
    jobs: dict[str, tuple[Run, str]] = field(default_factory=dict)
    """The run and the address of each job, by Hail's uid."""
    destinations: set[tuple[str, str]] = field(default_factory=set)
    """Each resource's uid, with a path to which it has been published."""


class Translation:
    def __init__(
        self,
        hail_batch: Any,
        defaults: Defaults,
        history: History,
        is_traced: bool,
        keeps_all_files: bool,
        is_dry_run: bool,
    ) -> None:
        self._hail_batch = hail_batch
        self._history = history
        self._is_traced = is_traced
        self._keeps_all_files = keeps_all_files
        self._is_dry_run = is_dry_run
        keys: BatchKeys = {"defaults": defaults}
        if hail_batch._cancel_after_n_failures is not None:
            keys["max_failures"] = hail_batch._cancel_after_n_failures
        self.batch = Batch(printable(hail_batch.name or "hail")[:100], **keys)
        self._calls = PythonCalls(hail_batch, self.batch)
        self._jobs: dict[Any, Job] = {}
        self._failed_earlier: dict[str, Job] = {}
        hail_jobs = hail_batch._unsubmitted_jobs
        ignored = (
            f"Surefoot ignores {each}" for job in hail_jobs for each in ignored_settings(job)
        )
        ordering = (f"On Surefoot, {each}" for each in check_order(hail_jobs))
        self.warnings = list(dict.fromkeys((*ignored, *ordering)))
        self._destinations = self._new_destinations()
        self.is_empty = not (hail_jobs or self._destinations)
        names = step_names(job.name for job in hail_jobs)
        for job in hail_jobs:  # Hail has put each job after those that it needs.
            try:
                self._add(job, names[job.name])
            except BadInput as error:
                raise BadInput(f"{described(job)}: {error}") from None

    def _new_destinations(self) -> set[tuple[str, str]]:
        """Find the new calls of `write_output`, and publish the inputs among them."""
        outputs = (each for job in self._hail_batch._jobs for each in job._external_outputs)
        written = {
            (resource._uid, path): resource
            for resource in (*self._hail_batch._input_resources, *outputs)
            for path in resource._output_paths
        }
        new = written.keys() - self._history.destinations
        for uid, path in sorted(new, key=lambda pair: pair[1]):
            resource = written[uid, path]
            if (maker := resource.source()) is None:
                self.batch.publish(self.batch.input(local(resource._input_path)), local(path))
            elif maker._submitted:
                raise BadInput(
                    f"write_output to {quoted(path, 300)} came too late: {described(maker)} was "
                    "submitted by an earlier run()."
                )
        return new

    def _add(self, hail_job: Any, name: str) -> None:
        keys = keys_of(hail_job)
        if not _depends_only_on_its_files(hail_job):
            keys["cache"] = False
        job = self._jobs[hail_job] = self.batch.job(name, **keys)
        files = JobFiles(hail_job, self.batch, self._jobs)
        if isinstance(hail_job, PythonJob):
            commands = self._calls.commands(hail_job, files)
        else:
            commands = files.with_our_paths(scripts.commands_of(hail_job))
        transfers = list(files.transfers())
        # A job without outputs would run among the user's own files, which Hail's jobs never do.
        rest = job.directory("other-files") if self._keeps_all_files or not transfers else None
        text = scripts.script(hail_job, commands, files.links, transfers, self._is_traced)
        job.run(f"{text}\n{scripts.ending(rest, self._keeps_all_files)}")
        for earlier in sorted(waited_for(hail_job), key=lambda each: each._job_id):
            if earlier in self._jobs:
                job.after(self._jobs[earlier])
            elif failure := self._failure_of(earlier):
                job.after(failure)

    def _failure_of(self, earlier: Any) -> Job | None:
        """Wait for a job of an earlier run. If it did not succeed, return a job that fails too."""
        run, address = self._history.jobs[earlier._uid]
        if self._is_dry_run or address not in run._unsuccessful():
            return None
        if address not in self._failed_earlier:
            message = f"{described(earlier)} ({address}) of an earlier run did not succeed."
            job = self._failed_earlier[address] = self.batch.job("earlier-run", retries=0)
            job.run(f"echo {quote(message)} >&2; exit 1")
        return self._failed_earlier[address]

    def shown(self) -> str:
        """List every job with its commands as Hail has them, for a dry run."""
        lines = []
        for job in self._jobs:
            lines.append(f"# {described(job)}")
            if isinstance(job, PythonJob):
                functions = self._hail_batch._python_function_defs
                lines += (f"call {functions[each[1]]!r}" for each in job._function_calls)
            else:
                lines += job._command
        return "\n".join(lines)

    def record(self, handle: Handle) -> Run:
        """Note that the batch has been submitted, so that the next `run` takes only new jobs."""
        attributes = dict(self._hail_batch.attributes)
        if self._hail_batch.name is not None:
            attributes["name"] = self._hail_batch.name
        names = {job.address: described(hail_job) for hail_job, job in self._jobs.items()}
        run = self._history.latest = Run(handle, attributes, names)
        for hail_job, job in self._jobs.items():
            hail_job._submitted = True
            self._history.jobs[hail_job._uid] = run, job.address
        self._history.destinations |= self._destinations
        self._hail_batch._python_function_defs.clear()
        return run


def _depends_only_on_its_files(job: Any) -> bool:
    """Say whether a job may be cached, if the user has turned the cache on.

    A job that makes no used resource runs for its side effects, and one with `depends_on` may read
    what another has left. The pickle of a function does not show the modules that it imports.
    """
    has_outputs = bool(job._internal_outputs or job._external_outputs)
    return has_outputs and not (job._always_run or waited_for(job) or isinstance(job, PythonJob))
