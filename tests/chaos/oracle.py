"""Hold what the ledger says against what the jobs wrote down, and the faults that were dealt."""

from collections import defaultdict
from dataclasses import dataclass
from itertools import pairwise

from surefoot.spec.limits import MAX_LOSSES_PER_JOB
from tests.chaos.caller import MODES


@dataclass
class Execution:
    attempt: int
    node: str
    code: int | None = None


def read_record(path):
    """Give each job's executions, in the order in which they were handed out."""
    executions = defaultdict(list)
    for what, job, attempt, node in map(str.split, path.read_text().splitlines()):
        if what == "start":
            executions[job].append(Execution(int(attempt), node))
        else:
            next(e for e in executions[job] if e.attempt == int(attempt)).code = int(what)
    return {job: sorted(each, key=lambda e: e.attempt) for job, each in executions.items()}


class Oracle:
    def __init__(self, client, executions, killed_keepers, lost_at, calls=None):
        self._client, self._executions, self._calls = client, executions, calls
        self._killed_keepers, self._lost_at = killed_keepers, lost_at
        self._refunds = []

    def problems(self, acknowledged):
        seen = set()
        for batch, kind, folder in acknowledged:
            jobs = list(self._client.jobs(batch))
            seen.update(job.id for job in jobs)
            pages = self._client.outputs(batch, "now", 0)
            logs = {each.job: each.stdout.data for page in pages for each in page.outputs}
            self._refunds = [e for e in self._client.history(batch) if e.event == "refunded"]
            for job in jobs:
                found = list(self._of_attempts(job, kind))
                if kind not in MODES:
                    found += self._of_result(job, kind, logs)
                yield from (f"{job.id} ({kind}): {problem}" for problem in found)
            if kind in MODES:
                yield from self._calls.problems(jobs, logs, self._executions, folder)
            if kind == "files" and all(job.state == "succeeded" for job in jobs):
                yield from _of_outputs(jobs, folder)
        yield from (f"{job} ran, and is in no batch" for job in self._executions.keys() - seen)
        yield from self._client.audit().problems

    def _was_really_lost(self, attempt, node, before=None):
        """An attempt's id is the time at which it was handed out."""
        end = before / 1e6 + 1 if before else float("inf")
        times = self._lost_at.get(node.rpartition("-")[0], ())
        return node in self._killed_keepers or any(attempt / 1e6 <= at <= end for at in times)

    def _was_refunded(self, job, node):
        """Flaky jobs can get a node quarantined, and what failed there then gets another try."""
        return any(each.address == job.id and f" {node}," in each.message for each in self._refunds)

    def _of_attempts(self, job, kind):
        executions = self._executions.get(job.id, [])
        recorded = {(attempt.id, attempt.node) for attempt in job.attempts}
        for each in executions:
            if (each.attempt, each.node) not in recorded:
                yield f"{each} belongs to no recorded attempt"
        reasons = {attempt.id: attempt.reason for attempt in job.attempts}
        for first, again in pairwise(executions):
            may_retry = first.code and (
                kind in ("flaky", "files") or self._was_refunded(job, first.node)
            )
            if kind in MODES:  # `CallOracle` checks that each of these failures had a cause.
                may_retry = reasons.get(first.attempt) not in ("succeeded", "node_lost")
            is_excused = may_retry or self._was_really_lost(
                first.attempt, first.node, again.attempt
            )
            if first.attempt == again.attempt or kind == "once" or not is_excused:
                yield f"it ran again after {first}"
        for attempt in job.attempts:
            if attempt.reason is None:
                yield f"attempt {attempt.id} never ended"
            elif attempt.reason == "node_lost" and not self._was_really_lost(
                attempt.id, attempt.node
            ):
                yield f"attempt {attempt.id} was lost with a healthy node: {attempt.evidence}"

    def _of_result(self, job, kind, logs):
        losses = sum(attempt.reason == "node_lost" for attempt in job.attempts)
        if job.reason == "node_lost" and (kind == "once" or losses >= MAX_LOSSES_PER_JOB):
            return
        state, code = {"doomed": ("failed", 7), "cancelled": ("cancelled", None)}.get(
            kind, ("succeeded", 0)
        )
        if job.state != state:
            yield f"it is {job.state} ({job.reason}): {job.attempts[-1:]}"
        elif code is not None:
            counted = (
                each
                for each in job.attempts[:-1]
                if not (code and self._was_refunded(job, each.node))
            )
            if sum(attempt.exit_code == code for attempt in (*counted, *job.attempts[-1:])) != 1:
                yield f"it does not have just one result: {job.attempts}"
            if Execution(job.result.id, job.result.node, code) not in self._executions.get(
                job.id, []
            ):
                yield f"no execution gave its result, {job.result}"
            if logs.get(job.id) != b"%d\n" % job.result.id:
                yield f"its log is {logs.get(job.id)}, and its result is {job.result.id}"


def _of_outputs(jobs, folder):
    parts = [f"{job.result.id}\n" * 5000 for job in jobs if "/make/" in job.id]
    expected = {f"a/{number}": part for number, part in enumerate(parts, 1)} | {
        "all": "".join(parts)
    }
    for name, text in expected.items():
        if not (folder / name).is_file() or (folder / name).read_text() != text:
            yield f"{folder / name} is not what the accepted attempts wrote"
