"""Do a dry run: submit to a copy of the state, check each job, then roll everything back."""

import os
from collections import defaultdict
from typing import Any

from surefoot.core.files.cache import Hit
from surefoot.core.jobs import dependencies
from surefoot.core.model.entities import Step
from surefoot.core.model.intervals import Intervals
from surefoot.core.model.statuses import CACHED, READY, JobStatus
from surefoot.protocol.files import Preview
from surefoot.protocol.states import JobState, Miss, Reason
from surefoot.server.batches import submit
from surefoot.server.batches.submission_reader import Submission
from surefoot.server.files import cache_lookup, temporary_files
from surefoot.server.files.dynamic_steps import Unlisted
from surefoot.server.files.input_resolver import InputResolver, ResolvedJob
from surefoot.server.files.publishing import dropped_of, lost_from_store
from surefoot.server.files.released_jobs import ReleasedJobs
from surefoot.server.transaction import Transaction
from surefoot.spec import urls
from surefoot.spec.commands import describe
from surefoot.spec.output_fates import Fate
from surefoot.spec.text import quoted

_PRETENDED = JobStatus(JobState.SUCCEEDED, Reason.SUCCEEDED)


def preview(submission: Submission, tx: Transaction) -> list[Preview]:
    """Predict what each job would do, in order, for steps that have files or a dynamic glob.

    The client can predict the other steps by itself.
    """
    with tx.trial() as copy:
        batch, steps = submit.add(copy, submission, os.urandom(16).hex())
        batch.after.clear()
        trial = _Trial(copy)
        for other in {s for each in copy.state.batches.values() for s in each.steps} - set(steps):
            trial.pretend_unfinished(other)
        trial.run()
        trial.make_dropped_inputs_again()
        return [found for step in steps for found in trial.previews_of(step)]


class _Trial(ReleasedJobs):
    def __init__(self, tx: Transaction) -> None:
        self._pretended: defaultdict[int, Intervals] = defaultdict(Intervals)
        self._previews: defaultdict[Step, dict[int, Preview]] = defaultdict(dict)
        super().__init__(tx, InputResolver(tx.ledger, self._pretended))

    def pretend_unfinished(self, step: Step) -> None:
        """Assume that the unfinished jobs of a step that is already live will succeed."""
        for interval in list(step.derived.unfinished_at):
            self._pretended[step.id].add(interval)
        step.derived.unfinished_at, step.saved.unpublished_at = Intervals(), Intervals()
        step.saved.counts[JobState.WAITING] = 0
        self.state.pending.cache_to_check.pop(step, None)
        self.state.queue.discard(step)

    def run(self) -> None:
        state = self.state
        dependencies.propagate(state)
        while state.pending.cache_to_check or state.queue:
            for step in list(state.queue):
                state.queue.discard(step)
                state.move_span(step, range(step.saved.total), READY, _PRETENDED)
            dependencies.propagate(state)
            if state.pending.cache_to_check:
                self.check_next_jobs()

    def make_dropped_inputs_again(self) -> None:
        """Show that a cached job runs after all, if a job that runs needs its dropped outputs."""
        readers = [
            (step, position)
            for step, previews in self._previews.items()
            if step.derived.may_read_temporary_files and not step.saved.is_unexpanded
            for position, preview in previews.items()
            if preview.action in ("run", "maybe")
        ]
        while readers:
            step, position = readers.pop()
            reader = self._previews[step][position]
            job = self.resolver.job(self.ledger.specs.step(step.id), position)
            files = temporary_files.dropped_inputs(self.ledger, job)
            makers = temporary_files.makers_of(self.resolver, self.ledger, step, position, files)
            for (producer, at), file in makers.items():
                maker = self._previews[producer].get(at)
                if maker and maker.action not in ("run", reader.action):
                    maker.action, maker.cache_miss = reader.action, Miss.TEMPORARY
                    maker.why = [temporary_files.why_needed(file, reader.job)]
                    maker.outputs = []
                    readers.append((producer, at))

    def previews_of(self, step: Step) -> list[Preview]:
        found = self._previews[step]
        for position in range(step.saved.total if step.defined.has_file_checks else 0):
            if position not in found:
                self._note(
                    step,
                    position,
                    action="fail",
                    why=["a job that it depends on would not succeed"],
                )
        return [found[position] for position in sorted(found)]

    def expand(self, step: Step) -> dict[JobStatus, list[int]]:
        try:
            return super().expand(step)
        except Unlisted as error:
            self._note(step, 0, action="maybe", why=[str(error)])
            return {self._pretend(step, 0): [0]}

    def apply(
        self, step: Step, position: int, job: ResolvedJob, outcome: cache_lookup.CacheOutcome | None
    ) -> JobStatus:
        note = self._note(step, position, command=job.shown())
        note.env = job.stored.command.environment(job.named, job.lists)
        if outcome is None or not job.outputs:
            note.why = ["it declares no outputs"]
            return self._pretend(step, position)
        found, unmade = outcome.found, job.inputs.unmade
        if isinstance(found, Hit):
            files = self.ledger.specs.result(found.result).files
            fates = job.stored.jobs.fates(position)
            note.action, note.outputs = "cached", fates.files(files, Fate.PUBLISHED)
            self.take_result(step, position, found.result)
            note.dropped = dropped_of(self.ledger, found.result, self.is_intermediate(step))
            if lost := lost_from_store(fates, files, note.dropped):
                note.action, note.cache_miss, note.outputs = "run", Miss.DAMAGED, []
                note.why = [f"gc has removed the store's copy of {quoted(lost[0].path)}"]
            self.state.mark_published(step, range(position, position + 1))
            return CACHED
        if found.evidence:
            note.cache_miss, note.why = found.kind, list(found.evidence)
        else:
            more = f", or {len(unmade) - 1:,} more," if len(unmade) > 1 else ""
            note.action = "maybe"
            note.why = [f"if {quoted(unmade[0])}{more} gets different content in this run"]
        return self._pretend(step, position)

    def ask(self, step: Step, position: int, job: ResolvedJob) -> JobStatus:
        url = quoted(urls.shown(job.inputs.unasked[0]), 200)
        why = [f"only a node can check the content of {url}"]
        self._note(step, position, command=job.shown(), action="maybe", why=why)
        return self._pretend(step, position)

    def fail(self, step: Step, position: int, reason: Reason, evidence: str) -> JobStatus:
        self._note(step, position, action="fail", why=[evidence])
        return JobStatus(JobState.FAILED, reason)

    def _pretend(self, step: Step, position: int) -> JobStatus:
        self._pretended[step.id].add(range(position, position + 1))
        return _PRETENDED

    def _note(self, step: Step, position: int, **fields: Any) -> Preview:
        stored = self.ledger.specs.step(step.id)
        number = "*" if step.saved.is_unexpanded else stored.items.number(position)
        fields.setdefault("command", describe(stored.spec.run))
        preview = Preview(
            job=f"{step.name}/{number}", values=stored.jobs.values(position), **fields
        )
        self._previews[step][position] = preview
        return preview
