"""Check jobs whose dependencies are met: use a cached result, or let the job run.

`job_checks` first decides whether a job is needed at all, and expands placeholders.
"""

from collections import defaultdict
from collections.abc import Callable, Mapping
from itertools import chain, islice

import msgspec

from surefoot.core.files import gc_retention, lookups
from surefoot.core.files.cache import Hit, Missed
from surefoot.core.jobs import attempts, dependencies, own_resources
from surefoot.core.model.entities import Step
from surefoot.core.model.intervals import Both, Intervals
from surefoot.core.model.pending import PendingLookup, PendingTable
from surefoot.core.model.statuses import CACHED, CHECKING, READY, JobStatus
from surefoot.core.model.steps import TableRows
from surefoot.core.nodes import upgrades
from surefoot.ledger.tables.results import CacheHit, CacheMiss
from surefoot.ledger.writer import LedgerWriter
from surefoot.protocol.capabilities import Capability
from surefoot.protocol.states import JobState, NoteKind, Reason
from surefoot.server.files import adoption, cache_lookup, temporary_files
from surefoot.server.files.input_resolver import IMAGE, InputResolver
from surefoot.server.files.job_checks import JobChecks, Unknown, Verdict
from surefoot.server.files.resolved_job import ResolvedJob
from surefoot.server.transaction import Transaction
from surefoot.spec import url_access
from surefoot.spec.edges import runs_of
from surefoot.spec.limits import LARGE_BYTES
from surefoot.spec.text import to_bytes

# The remaining lookups wait for the next round, so that jobs can start and callers get replies in
# the meantime.
_SECONDS_PER_ROUND = 0.05
_JOBS_PER_LOOKUP = 128


def advance(tx: Transaction, clock: Callable[[], float]) -> None:
    dependencies.propagate(tx.state)
    if tx.state.pending.cache_to_check:
        deadline = clock() + _SECONDS_PER_ROUND
        lookup = ReleasedJobs(tx, InputResolver(tx.ledger, tx.state, save=tx.save))
        while tx.state.pending.cache_to_check and clock() < deadline:
            lookup.check_next_jobs()


def _take_next(step: Step, waiting: Intervals) -> list[int]:
    """Remove and return the next jobs to check. The jobs that `set --first` chose come first."""
    runs = Both(waiting, step.saved.first_at).within(range(step.saved.total))
    chosen = (
        list(islice(chain.from_iterable(runs), _JOBS_PER_LOOKUP)) if step.saved.first_at else []
    )
    for run in runs_of(chosen):
        waiting.remove(run)
    return chosen or [waiting.pop_first() for _ in range(min(waiting.count, _JOBS_PER_LOOKUP))]


class _PendingWrites(msgspec.Struct):
    """The outcomes for some jobs of one step, which are written to the ledger together."""

    hits: list[CacheHit] = []
    misses: list[CacheMiss] = []
    failures: dict[int, str] = {}
    checkpoint_keys: list[str] = []

    def save(self, ledger: LedgerWriter, step: Step) -> None:
        ledger.results.save_hits(self.hits)
        ledger.results.save_misses(self.misses)
        ledger.results.save_failures(step.id, self.failures)
        if self.checkpoint_keys:
            project = ledger.specs.step(step.id).project
            ledger.checkpoints.keep_for(step.batch.id, project, self.checkpoint_keys)


class ReleasedJobs:
    """Resolves the inputs of waiting jobs, and marks each job as cached, ready or failed."""

    def __init__(self, tx: Transaction, resolver: InputResolver) -> None:
        self.tx = tx
        self.state, self.ledger = tx.state, tx.ledger
        self.resolver = resolver
        self._is_intermediate: dict[Step, bool] = {}
        self._writes = _PendingWrites()

    def check_next_jobs(self) -> None:
        """Check some jobs of the step that has waited longest."""
        state = self.state
        step = next(iter(state.pending.cache_to_check))
        waiting = state.pending.cache_to_check.pop(step)
        if omission := self.ledger.specs.step(step.id).spec.omitted:
            status = JobStatus(JobState.OMITTED, Reason(omission.reason))
            for interval in waiting:
                state.move_waiting(step, interval, CHECKING, status)
            waiting = Intervals()
        taken = _take_next(step, waiting)
        if waiting:
            state.pending.cache_to_check[step] = waiting
        if positions := [position for position in taken if step.has_status_at(position, CHECKING)]:
            by_status = self._check(step, positions)
            self._writes.save(self.ledger, step)
            self._writes = _PendingWrites()
            for status, found in by_status.items():
                for run in runs_of(found):
                    state.move_waiting(step, run, CHECKING, status)
                if status.state is JobState.FAILED:
                    attempts.enforce_max_failures(state, step)
        if step not in state.pending.cache_to_check:
            step.hints.tables.clear()
        dependencies.propagate(state)

    def _check(self, step: Step, positions: list[int]) -> dict[JobStatus, list[int]]:
        by_status = defaultdict(list)
        stored = self.ledger.specs.step(step.id)
        checks = JobChecks(self.tx, self.resolver, step, self.read_table)
        resolved: dict[int, ResolvedJob] = {}
        resources: dict[int, Mapping[str, float]] = {}
        for position in positions:
            found = checks.check(position)
            if isinstance(found, Verdict):
                status = self.decide(step, position, found)
            elif isinstance(found, Unknown):
                status = self.guess(step, position, found.evidence)
            elif found.job.inputs.unasked:
                status = self.ask(step, position, found.job)
            else:
                resolved[position], resources[position] = found
                continue
            if status != CHECKING:
                by_status[status].append(position)
        now_ns, keyed = int(self.state.wall * 1e9), resolved if stored.spec.has_key else {}
        looked_up = cache_lookup.look_up(self.ledger, stored, keyed, now_ns)
        if not stored.spec.call:  # A provenance record does not hold a call's value.
            adoption.take_offers(self.tx, stored, keyed, looked_up)
        for position, job in resolved.items():
            status = self.apply(step, position, job, looked_up.get(position))
            if status == READY and step.settings.per_job:
                own_resources.assign(self.state, step, position, resources[position])
            by_status[status].append(position)
        return by_status

    def ask(self, step: Step, position: int, job: ResolvedJob) -> JobStatus:
        """Queue lookups of the URLs, paths and images that only a node can see.

        The job keeps its status, and is checked again when a node has answered.
        """
        batch = step.batch
        for target in job.inputs.unasked:
            if error := lookups.final_error(step, target):
                failed = JobStatus(JobState.FAILED, Reason.INPUT_MISSING)
                return self.decide(step, position, Verdict(failed, error))
        context, stated = job.stored.context, job.stored.command.environment(job.named, job.lists)
        variables = url_access.of_job(context.environment, context.submitter, stated)
        for target in job.inputs.unasked:
            if target.startswith(upgrades.NEWER_SCHEMES):
                upgrades.require(self.state, step, (Capability.CLOUD_BUCKETS.value,))
            new = PendingLookup(
                step,
                target.removeprefix(IMAGE),
                target.startswith(IMAGE),
                variables,
                lookups.next_try_at(step, target),
            )
            question = self.state.pending.lookups.setdefault((batch.id, target), new)
            question.waiting[step].add(range(position, position + 1))
        return CHECKING

    def read_table(self, wanted: PendingTable, position: int) -> TableRows | None:
        """Return the rows of a made sheet, or have it read. The job is then checked again."""
        step, digest = wanted.step, wanted.file.digest
        if digest in step.hints.tables:
            return step.hints.tables[digest]
        pending = self.state.pending.tables.setdefault((step, digest), wanted)
        if pending is wanted:
            self.state.effects.tables_to_read.append(wanted)
        pending.waiting.add(range(position, position + 1))
        return None

    def guess(self, step: Step, position: int, evidence: str) -> JobStatus:
        raise AssertionError(f"only a dry run has jobs that are pretended: {evidence}")

    def apply(
        self, step: Step, position: int, job: ResolvedJob, outcome: cache_lookup.CacheOutcome | None
    ) -> JobStatus:
        """Record a cache hit or miss, and return the job's new status.

        `outcome` is None for a job with no outputs and no checkpoint.
        """
        if job.inputs.left_out:
            self.ledger.notes.add(step.id, position, NoteKind.LEFT_OUT, job.inputs.left_out)
        if outcome and isinstance(outcome.found, Hit):
            result = outcome.found.result
            self.take_result(step, position, result, outcome.not_before_ns)
            if position in step.jobs and self.ledger.attempts.get(step.id, position, result):
                if self.state.changes.attempts:
                    self.tx.save()  # The attempt that made the result may have only just ended.
                attempts.reinstate(self.state, step.jobs[position], result)
            return CACHED
        if step.derived.may_read_temporary_files:
            temporary_files.ask_for_inputs(self.tx, self.resolver, step, position, job)
        if len(self.state.nodes) > 1:
            files = job.inputs.every_file()
            if sizes := {file.digest: file.size for file in files if file.size >= LARGE_BYTES}:
                step.hints.large_inputs[position] = sizes
        if outcome and isinstance(outcome.found, Missed):
            if job.checkpoint:
                self._writes.checkpoint_keys.append(outcome.query.key)
            self._writes.misses.append(
                CacheMiss(
                    step.id,
                    position,
                    outcome.found.kind,
                    evidence=to_bytes("\n".join(outcome.found.evidence)),
                    key=outcome.query.key,
                    command=job.shown(),
                    recipe=outcome.query.parts.encoded(),
                    not_before_ns=outcome.not_before_ns,
                )
            )
        return READY

    def is_intermediate(self, step: Step) -> bool:
        if step not in self._is_intermediate:
            self._is_intermediate[step] = gc_retention.is_intermediate(step)
        return self._is_intermediate[step]

    def take_result(self, step: Step, position: int, result: int, not_before_ns: int = 0) -> None:
        order = None
        if not step.defined.makes_only_a_value:
            order = self.state.next_id()
            self.state.mark_unpublished(step, position)
        hit = CacheHit(step.id, position, result, order, self.is_intermediate(step), not_before_ns)
        self._writes.hits.append(hit)

    def decide(self, step: Step, position: int, verdict: Verdict) -> JobStatus:
        if verdict.evidence:
            self._writes.failures[position] = verdict.evidence.rstrip(".")
        return verdict.status
