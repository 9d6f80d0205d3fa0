"""Check jobs whose dependencies are met: use a cached result, or let the job run.

A dynamic step is expanded into its jobs at this point too.
"""

from collections import defaultdict
from collections.abc import Callable

from surefoot.core.files.cache import Hit, Missed
from surefoot.core.jobs import attempts, dependencies
from surefoot.core.model.jobs import CACHED, CHECKING, READY, JobStatus, PendingLookup, Step
from surefoot.core.model.state import State
from surefoot.errors import BadInput
from surefoot.ledger.job_queries import Reader
from surefoot.protocol.states import JobState, NoteKind, Reason
from surefoot.server.files import cache, dynamic_steps
from surefoot.server.files.input_resolver import IMAGE, InputResolver, ResolvedJob
from surefoot.spec import urls
from surefoot.spec.edges import runs_of
from surefoot.spec.limits import LARGE_BYTES
from surefoot.spec.text import printable, to_bytes

# The remaining lookups wait for the next round, so that jobs can start and callers get replies in
# the meantime.
_SECONDS_PER_ROUND = 0.05
_JOBS_PER_TURN = 128


def advance(reader: Reader, state: State, clock: Callable[[], float]) -> None:
    dependencies.propagate(state)
    if state.cache_to_check:
        deadline = clock() + _SECONDS_PER_ROUND
        lookup = CacheLookup(reader, state, InputResolver(reader))
        while state.cache_to_check and clock() < deadline:
            lookup.take_a_turn()


class CacheLookup:
    """Resolves the inputs of waiting jobs, and marks each job as cached, ready or failed."""

    def __init__(self, reader: Reader, state: State, resolver: InputResolver) -> None:
        self.reader = reader
        self.state = state
        self.resolver = resolver
        self._is_inner: dict[Step, bool] = {}
        self._writes: defaultdict[str, list[dict[str, object]]] = defaultdict(list)

    def take_a_turn(self) -> None:
        """Check some jobs of the step that has waited longest."""
        state = self.state
        step = next(iter(state.cache_to_check))
        waiting = state.cache_to_check.pop(step)
        taken = [waiting.pop_first() for _ in range(min(waiting.count, _JOBS_PER_TURN))]
        if waiting:
            state.cache_to_check[step] = waiting
        if positions := [position for position in taken if step.has_status_at(position, CHECKING)]:
            verdicts = self._check(step, positions)
            for query, rows in self._writes.items():
                self.reader.database.write(query, rows)
            self._writes.clear()
            for status, found in verdicts.items():
                for run in runs_of(found):
                    state.move_waiting(step, run, CHECKING, status)
                if status.state is JobState.FAILED:
                    attempts.enforce_max_failures(state, step)
        dependencies.propagate(state)

    def _check(self, step: Step, positions: list[int]) -> dict[JobStatus, list[int]]:
        verdicts = defaultdict(list)
        stored = self.reader.specs.step(step.id)
        try:
            if step.is_unexpanded:
                return self.expand(step)
            if stored.spec.late and step.listed_in != self.state.generation:
                dynamic_steps.check_items(self.reader, self.state, self.resolver, step)
        except BadInput as error:
            reason = Reason.NO_ITEMS if step.is_unexpanded else Reason.INPUT_CHANGED
            for position in positions:
                verdicts[self.fail(step, position, reason, str(error))].append(position)
            return verdicts
        resolved: dict[int, ResolvedJob] = {}
        for position in positions:
            try:
                job = self.resolver.job(stored, position)
                if job.inputs.problem:
                    raise BadInput(job.inputs.problem)
                if not job.inputs.unasked:
                    resolved[position] = job
                    continue
                status = self.ask(step, position, job)
            except BadInput as error:
                status = self.fail(step, position, Reason.INPUT_MISSING, str(error))
            if status != CHECKING:
                verdicts[status].append(position)
        now_ns, keyed = int(self.state.wall * 1e9), resolved if stored.spec.has_key else {}
        looked_up = cache.look_up(self.reader.database, stored, keyed, now_ns)
        for position, job in resolved.items():
            verdicts[self.apply(step, position, job, looked_up.get(position))].append(position)
        return verdicts

    def ask(self, step: Step, position: int, job: ResolvedJob) -> JobStatus:
        """Queue lookups of the URLs, paths and images that only a node can see.

        The job keeps its status, and is checked again when a node has answered.
        """
        batch = step.batch
        for target in job.inputs.unasked:
            if target in batch.unanswerable:
                raise BadInput(batch.unanswerable[target])
        variables = job.stored.context.environment | job.stored.command.environment(
            job.named, job.lists
        )
        for target in job.inputs.unasked:
            new = PendingLookup(
                step,
                target.removeprefix(IMAGE),
                target.startswith(IMAGE),
                urls.keys_among(variables),
            )
            question = self.state.questions.setdefault((batch.id, target), new)
            question.waiting[step].add(range(position, position + 1))
        return CHECKING

    def expand(self, step: Step) -> dict[JobStatus, list[int]]:
        dynamic_steps.expand(self.reader, self.state, self.resolver, step)
        return {}

    def apply(
        self, step: Step, position: int, job: ResolvedJob, verdict: cache.Verdict | None
    ) -> JobStatus:
        """Record a cache hit or miss, and return the job's new status.

        `verdict` is None for a job with no outputs and no checkpoint.
        """
        where: dict[str, object] = {"step": step.id, "position": position}
        for path in job.inputs.left_out:
            note = {"kind": NoteKind.LEFT_OUT, "text": printable(path)}
            self._writes["insert_note"].append(where | note)
        if verdict and isinstance(verdict.found, Hit):
            result = verdict.found.result
            self.take_result(step, position, result, verdict.not_before_ns)
            if position in step.jobs and self.reader.database.one("attempt", id=result, **where):
                attempts.reinstate(self.state, step.jobs[position], result)
            return CACHED
        if len(self.state.nodes) > 1:
            files = job.inputs.every_file()
            if sizes := {file.digest: file.size for file in files if file.size >= LARGE_BYTES}:
                step.large_inputs[position] = sizes
        if verdict and isinstance(verdict.found, Missed):
            if job.checkpoint:
                place = {"project": job.stored.project, "key": verdict.query.key}
                self._writes["want_checkpoint"].append({**place, "batch": step.batch.id})
            self._writes["save_miss"].append(
                {
                    **where,
                    "miss": verdict.found.kind,
                    "evidence": to_bytes("\n".join(verdict.found.evidence)),
                    "key": verdict.query.key,
                    "command": job.shown(),
                    "recipe": verdict.query.parts.encoded(),
                    "not_before_ns": verdict.not_before_ns,
                }
            )
        return READY

    def take_result(self, step: Step, position: int, result: int, not_before_ns: int = 0) -> None:
        row: dict[str, object] = {"step": step.id, "position": position, "result": result}
        if step not in self._is_inner:
            readers = [each.consumer for each in step.dependants if each.consumer.has_file_checks]
            self._is_inner[step] = bool(readers) and all(each.has_own_workdir for each in readers)
        row |= {"owed": self.state.next_id(), "is_inner": self._is_inner[step]}
        row["not_before_ns"] = not_before_ns
        self._writes["save_hit"].append(row)
        self.state.mark_unpublished(step, position)

    def fail(self, step: Step, position: int, reason: Reason, evidence: str) -> JobStatus:
        row = {"step": step.id, "position": position, "evidence": to_bytes(evidence.rstrip("."))}
        self._writes["save_job_evidence"].append(row)
        return JobStatus(JobState.FAILED, reason)
