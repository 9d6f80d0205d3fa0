"""Hold what each future gave against the ledger, the executions and the workers that were killed.

No fault lasts as long as a connected client waits for a server. So no future may fail for want of a
server: each must end as its job did. But a server with a full disk may refuse a call, which must
then have no job.
"""

import json
import re
import signal
from collections import defaultdict

from surefoot.client.api import format_why
from surefoot.spec.limits import MAX_LOSSES_PER_JOB
from tests.chaos.caller import bytes_of, checksum, plan

# A keeper may give a call to a worker that has not quite died, and its times are not exact.
_SLACK_SECONDS = 0.25


def read_processes(path):
    """Give the process and the parent of each execution, by its attempt, as `Kill` names them."""
    lines = path.read_text().splitlines() if path.exists() else []
    noted = (map(int, line.split()) for line in lines)
    return {attempt: [(namespace, pid) for pid in pids] for attempt, namespace, *pids in noted}


class CallOracle:
    def __init__(self, client, processes, kills, full_disks):
        self._client, self._processes, self._full_disks = client, processes, full_disks
        self._kills, self._victims = kills, {}

    def problems(self, jobs, logs, executions, folder):
        calls = plan(int(folder.name))
        report = json.loads((folder / "report.json").read_text())
        endings = report["endings"]
        may_refuse = self._was_full(report["began"], report["ended"], "servers")
        by_index = defaultdict(list)
        for job in jobs:
            if key := re.search(r"work\('\d+\.(\d+)'", format_why(self._client.why(job.id))):
                by_index[int(key[1])].append(job)
            else:
                yield from self._of_failures(job, None)
        for index, (call, ending) in enumerate(zip(calls, endings, strict=True)):
            key, arguments = f"{folder.name}.{index}", [endings[at] for at in call.takes]
            if may_refuse and _is_refusal(ending) and not by_index[index]:
                continue
            if errors := [each for each in arguments if "error" in each]:
                if ending not in errors or any(job.attempts for job in by_index[index]):
                    yield f"call {key} ran or gave {ending}, but its arguments gave {errors}"
            elif len(by_index[index]) != 1:
                yield f"call {key} has {len(by_index[index])} jobs, and gave {ending}"
            else:
                (job,) = by_index[index]
                ran = {each.attempt: each.code for each in executions.get(job.id, [])}
                found = (
                    *self._of_failures(job, call),
                    *_of_ending(job, call, key, arguments, ending, ran, logs.get(job.id)),
                )
                yield from (f"{job.id} (call {key}): {problem}" for problem in found)

    def _of_failures(self, job, call):
        for attempt in job.attempts:
            is_own = call and attempt.reason == call.fails_with
            if is_own or attempt.reason in ("succeeded", "node_lost"):
                continue
            if not self._take_kill(attempt, set()) and not self._met_full_disk(attempt):
                yield f"no fault explains {attempt}"

    def _take_kill(self, attempt, tried):
        """Each kill excuses one attempt at most.

        An attempt that died before it could note its processes fits several kills. So it gives up
        the kill that it took, if another attempt needs that kill and it can take a different one.
        """
        for kill in self._kills:
            if kill not in tried and self._fits(kill, attempt):
                tried.add(kill)
                if kill not in self._victims or self._take_kill(self._victims[kill], tried):
                    self._victims[kill] = attempt
                    return True
        return False

    def _fits(self, kill, attempt):
        return (
            attempt.signal == signal.SIGKILL
            and kill.node == attempt.node
            and kill.process in self._processes.get(attempt.id, [kill.process])
            and attempt.started_at - _SLACK_SECONDS <= kill.at <= attempt.ended_at + _SLACK_SECONDS
        )

    def _met_full_disk(self, attempt):
        said = " ".join((attempt.reason, *attempt.evidence))
        is_about_space = re.search("disk_|No space left", said)
        return is_about_space and self._was_full(attempt.id / 1e6, attempt.ended_at)

    def _was_full(self, after, before, disk=None):
        return any(
            start <= before and after <= end and disk in (None, name)
            for name, start, end in self._full_disks
        )


def _is_refusal(ending):
    return ending.get("error") == "Unavailable" and re.search("disk|space", ending["args"][0])


def _of_ending(job, call, key, arguments, ending, ran, log):
    last = job.attempts[-1] if job.attempts else None
    if job.state == "succeeded":
        expected = {
            "key": key,
            "attempt": job.result.id,
            "got": checksum(bytes_of(key, call.size)),
            "arguments": [each["value"] for each in arguments],
            "data": checksum(bytes_of(job.result.id, call.size)),
        }
        if ending != {"value": expected}:
            yield f"its future gave {ending}, and its accepted attempt made {expected}"
        if call.fails_with or ran.get(job.result.id) != 0:
            yield f"no execution gave its result, {job.result}"
        if sum(attempt.reason == "succeeded" for attempt in job.attempts) != 1:
            yield f"it does not have just one result: {job.attempts}"
        if log != b"%d\n" % job.result.id:
            yield f"its log is {log}, and its result is {job.result.id}"
    elif job.state != "failed" or not last:
        yield f"it is {job.state} ({job.reason}), and its future gave {ending}"
    else:
        losses = sum(attempt.reason == "node_lost" for attempt in job.attempts)
        has_tries_left = "retries" in call.options or last.reason == "node_lost"
        if has_tries_left and losses < MAX_LOSSES_PER_JOB:
            yield f"it was not tried again after {last}"
        if last.reason == "exit_code" and call.fails_with == "exit_code":
            is_right = ending == {"error": "KeyError", "args": [key, last.id]}
        else:
            is_right = ending.get("error") == (
                "WorkerDied" if last.reason == "signal" else "JobFailed"
            )
        if not is_right:
            yield f"its future gave {ending}, after {last}"
