"""Compare each batch that ends with what its commands give by hand."""

import json
from collections import defaultdict
from hashlib import sha256
from typing import NamedTuple

from surefoot.protocol.states import Action
from tests.simulation.oracle import Oracle
from tests.support.random_workflows import SAMPLES, WHOLE, Job, by_hand

_JOBS = """
    SELECT position AS start, position + 1, state, reason FROM job WHERE step = ?1
    UNION ALL SELECT start, stop, state, reason FROM span WHERE step = ?1 ORDER BY start
"""
_RESULTS = """
    SELECT job_files.position, result, files, returns FROM job_files
      JOIN result ON result.id = job_files.result WHERE job_files.step = ?
"""
_OWN_FAILURES = ("exit_code", "node_lost", "cancelled")


class Seen(NamedTuple):
    """What the ledger says of a job. A placeholder has no part, and may have no sample."""

    job: Job
    address: str
    state: str
    reason: str
    attempt: int | None
    files: dict[str, str]
    returns: dict[str, str] | None

    def covers(self, job):
        step, sample, part = self.job
        return job.step is step and sample in (None, job.sample) and part in (None, job.part)


def _digests(files):
    return {path: sha256(text.encode()).hexdigest() for path, text in files.items()}


class WorkflowOracle(Oracle):
    def __init__(self, world):
        super().__init__(world)
        self._commands = defaultdict(list)
        self._checked = {}

    def batches(self):
        return [row[0] for row in self._rows("SELECT id FROM batch")]

    def jobs_in(self, batch, states):
        """List the step and the number of each job that is in one of `states`."""
        return [
            (name, position + 1)
            for id_, name in self._rows("SELECT id, name FROM step WHERE batch = ?", batch)
            for start, stop, state, _ in self._rows(_JOBS, id_)
            for position in range(start, stop)
            if state in states
        ]

    def _root(self, batch):
        ((context,),) = self._rows("SELECT context FROM submission WHERE batch = ?", batch)
        return json.loads(context)["directory"]

    def on_command(self, batch, action, part):
        self.trace.append((action.value, f"{batch}{part}"))
        self._commands[batch].append((action, f"{batch}{part}/"))

    def _is_left_alone(self, batch):
        """Say whether nothing can have given a job of the batch a reason to stop or run again."""
        steps = self._world.workflows[self._root(batch)]
        return not self._commands[batch] and not any(step.is_temp for step in steps)

    def on_start(self, attempt, job):
        if self._is_left_alone(int(job.split("/")[0])):
            super().on_start(attempt, job)
        else:
            self.trace.append(("start", attempt, job))
            assert attempt not in self._executions[job], "one attempt ran twice"
            self._executions[job].append(attempt)

    def on_kill(self, attempt, reason):
        ((batch,),) = self._rows(
            "SELECT batch FROM step WHERE id = ?", self._attempt(attempt)["step"]
        )
        if self._is_left_alone(batch):
            super().on_kill(attempt, reason)

    def on_publish(self, publication):
        steps = self._world.workflows[publication.root.rstrip("/")]
        for file in publication.files:
            assert not steps[int(file.path.split("/")[1])].is_temp, "a temporary file was published"
            self.published[publication.root + file.path] = file.digest

    def check(self, state):
        super().check(state)
        for batch, sequence in self._rows("SELECT id, sequence FROM batch WHERE ended_at > 0"):
            if self._checked.get(batch) != sequence:
                self._checked[batch] = sequence
                self._check_batch(batch)

    def _seen(self, batch, steps):
        for id_, name in self._rows("SELECT id, name FROM step WHERE batch = ?", batch):
            step, stored = steps[int(name[1:])], self._world.ledger.reader.specs.step(id_)
            results = {row[0]: row[1:] for row in self._rows(_RESULTS, id_)}
            for at, attempt, returns in self._rows(
                "SELECT job.position, attempt.id, returns FROM job JOIN attempt ON attempt.id = "
                "accepted_attempt WHERE job.step = ? AND ?",
                id_,
                step.kind == "nothing",
            ):
                results[at] = attempt, "[]", returns
            for start, stop, state, reason in self._rows(_JOBS, id_):
                for at in range(start, stop):
                    attempt, files, returns = results.get(at, (None, "[]", None))
                    files = {path: d for path, d, *_ in json.loads(files) if d}
                    job = self._job(step, stored, at)
                    returns = returns and json.loads(returns)
                    yield Seen(job, stored.address(at), state, reason, attempt, files, returns)

    def _job(self, step, stored, position):
        values = stored.jobs.values(position)
        if path := values.get("path"):
            return Job(step, *path.split("/")[2:])
        if not step.is_by_directory:
            part = values.get("part") or values.get("line") or None
            return Job(step, values.get("s") or (None if step.is_wide else WHOLE), part)
        sample = stored.spec.is_dynamic and stored.items.scope(position).within.split("/")[2]
        return Job(step, sample if sample in [*SAMPLES] else None, None)

    def _check_batch(self, batch):
        """Return what the ledger says, and the `Run` of each job that is not omitted."""
        root = self._root(batch)
        steps = self._world.workflows[root]
        seen = list(self._seen(batch, steps))
        by_job = {each.job: each for each in seen}
        set_aside = [each for each in seen if each.reason == "omitted"]
        runs = by_hand(
            steps,
            is_set_aside=lambda job: any(each.covers(job) for each in set_aside),
            noise=lambda job: str(job in by_job and by_job[job].attempt),
        )
        runs = {job: run for job, run in runs.items() if run}
        held_up = self._held_up(steps, seen)
        for each in seen:
            if each.state == "succeeded":
                assert each.job in runs, f"{each.address} succeeded, and should be omitted"
                files, returned = runs[each.job].result
                assert (each.files, each.returns) == (_digests(files), {"n": returned}), (
                    f"{each.address} has a wrong result"
                )
                for path, digest in () if each.job.step.is_temp else each.files.items():
                    assert self.published.get(f"{root}/{path}") == digest, (
                        f"{path} is not published"
                    )
            elif each in set_aside:
                asked = (to for action, to in self._commands[batch] if action is Action.OMIT)
                assert f"{each.address}/".startswith(tuple(asked)), f"nobody omitted {each.address}"
            elif each.state == "omitted":
                assert not any(map(each.covers, runs)), f"{each.address} is omitted, and should run"
            elif each.state == "skipped":
                assert any(each.covers(Job(*pair, each.job.part)) for pair in held_up), (
                    f"{each.address} was skipped, although nothing before it failed"
                )
            else:
                assert each.reason in _OWN_FAILURES, f"{each.address} failed as {each.reason}"
        for job in runs:
            assert job in by_job or job[:2] in held_up, f"no job was made for {job.output}"
        self.trace += (("ended", each.state, each.reason) for each in seen)
        return seen, runs

    def _held_up(self, steps, seen):
        """Find the steps and samples that a failed or cancelled job may have stopped."""
        held_up = {
            (each.job.step, sample)
            for each in seen
            if each.state in ("failed", "cancelled")
            for sample in each.job.sample or SAMPLES
        }
        for step in steps:
            for producer, needs_all in step.producers():
                stopped = {sample for each, sample in held_up if each is producer}
                is_for_all = stopped and (needs_all or WHOLE in stopped or not step.is_wide)
                held_up |= {(step, sample) for sample in (step.samples if is_for_all else stopped)}
        return held_up

    def check_the_end(self, acknowledged):
        assert set(acknowledged) <= set(self.batches()), "a batch was lost"
        # An attempt that was lost may store a dropped file again. That is for `gc` to remove.
        dropped = {row[0] for row in self._rows("SELECT digest FROM tombstone")}
        for batch in self.batches():
            seen, runs = self._check_batch(batch)
            read = {path for run in runs.values() for path, _ in run.inputs}
            for each in seen:
                assert each.state in ("succeeded", "omitted"), f"a retry left {each.address} failed"
                # A short file may have the same content as one that is not temporary.
                if each.job.step.is_temp and each.job.step.digits == 32:
                    left = {digest for path, digest in each.files.items() if path in read}
                    assert left <= dropped, f"{each.address} was never dropped"
