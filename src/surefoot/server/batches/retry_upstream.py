"""Work out which jobs a retry cannot run, and what else must be retried first.

This loads the batch into a state of its own, so it can run in a thread, on a snapshot.
"""

from collections.abc import Awaitable, Callable, Iterator, Sequence
from functools import partial
from itertools import groupby
from typing import NamedTuple

from surefoot.core.explain import ended
from surefoot.core.jobs import upstream_failures
from surefoot.core.jobs.control import Target
from surefoot.core.model.state import State
from surefoot.ledger import job_queries
from surefoot.ledger.addresses import JobRange, Scope, find_batch, whole_batch
from surefoot.ledger.load_state import load_batch, load_ended_jobs
from surefoot.ledger.reader import LedgerReader
from surefoot.ledger.selection import positions_in_state
from surefoot.protocol.retries import UpstreamFailure
from surefoot.protocol.selection import BatchPreview
from surefoot.protocol.states import UNSUCCESSFUL, Action, JobState, Reason
from surefoot.server.batches import previewed_jobs
from surefoot.server.read_view import ReadView
from surefoot.spec.graph.cycles import reachable
from surefoot.spec.text import counted


class Upstream(NamedTuple):
    """What stands in the way of a retry."""

    blocked: int = 0
    """The number of the retry's jobs that would be skipped again."""
    is_futile: bool = False
    """True if all of its jobs are already skipped for that reason, so nothing would change."""
    causes: tuple[Scope, ...] = ()
    """The jobs to retry first, with one scope for each batch, oldest first."""


def upstream_of(scope: Scope, ledger: LedgerReader) -> Upstream:
    def failed_before(batch: int) -> list[int]:
        return [row.id for row in ledger.batches.earlier(batch) if row.unsuccessful]

    earlier = sorted(reachable(failed_before(scope.batch.id), failed_before))
    whole = whole_batch(ledger, scope.batch)
    if not earlier and not _may_be_blocked(ledger, scope, whole):
        return Upstream()
    state = State(0, 0)
    state.nodes = {node.id: node for node in ledger.nodes.live()}
    batch = load_batch(ledger, state, scope.batch)[0]
    targets = [Target(batch.by_name[part.step.name], part.positions) for part in scope.parts]
    found = upstream_failures.find(targets, partial(load_ended_jobs, ledger), bool(earlier))
    blocked, already_skipped, causes = 0, 0, []
    for row, _ in whole.parts:
        step = batch.by_name[row.name]
        parts = [JobRange(row, positions) for positions in found.blocked[step]]
        skipped = positions_in_state(ledger, parts, JobState.SKIPPED, Reason.UPSTREAM_FAILED)
        blocked += found.blocked[step].count
        already_skipped += skipped.count
        causes += [JobRange(row, positions) for positions in found.causes[step]]
    if not blocked:
        return Upstream()
    scopes = [whole_batch(ledger, find_batch(ledger, each)) for each in earlier]
    if causes:
        scopes.append(Scope(whole.address, scope.batch, causes))
    counts = job_queries.status(ledger, scope, 0).counts
    is_futile = already_skipped == counts.unsuccessful and not counts.unfinished
    return Upstream(blocked, is_futile, tuple(scopes))


def _may_be_blocked(ledger: LedgerReader, scope: Scope, whole: Scope) -> bool:
    """Rule out the usual retries, without loading the batch."""
    if scope.parts == whole.parts:
        return False
    steps = {part.step.id: part.step for part in scope.parts}.values()
    return any(ledger.steps.edges(step.id) for step in steps if step.skipped or step.cancelled)


def one_for_each_batch(scopes: Sequence[Scope]) -> Iterator[Scope]:
    """Merge the scopes of each batch, so that a batch's jobs are reopened together."""
    for _, group in groupby(scopes, lambda scope: scope.batch.id):
        first, *others = group
        parts = [part for scope in (first, *others) for part in scope.parts]
        parts.sort(key=lambda part: (part.step.id, part.positions.start))
        yield Scope(str(first.batch.id), first.batch, parts) if others else first


def failures(
    ledger: LedgerReader, upstream: Upstream, sees: Callable[[str], bool]
) -> Iterator[UpstreamFailure]:
    """Describe the jobs that are to blame, by step and state. Leave out those that only follow."""
    for scope in upstream.causes:
        if not sees(scope.batch.project):
            continue
        for _, group in groupby(scope.parts, lambda part: part.step.id):
            yield from _failures_of_step(ledger, list(group))


def _failures_of_step(ledger: LedgerReader, parts: list[JobRange]) -> Iterator[UpstreamFailure]:
    step = parts[0].step
    for state in filter(step.count, UNSUCCESSFUL):
        on_purpose = Reason.SKIPPED if state is JobState.SKIPPED else None
        if jobs := positions_in_state(ledger, parts, state, on_purpose):
            job = job_queries.first_job_view(ledger, parts[0].only(jobs.first()))
            assert job.reason
            ending = (job.result.exit_code, job.result.signal) if job.result else ()
            yield UpstreamFailure(
                step=f"{step.batch}/{step.name}",
                state=state,
                count=jobs.count,
                example=job.id,
                message=ended.phrase(job.reason, *ending),
            )


def warning(
    upstream: Upstream, scope: Scope, sees: Callable[[str], bool], ledger: LedgerReader
) -> str:
    jobs = f"{counted(upstream.blocked, 'job')} cannot run"
    first = next(failures(ledger, upstream, sees), None)
    if first is None or not all(sees(each.batch.project) for each in upstream.causes):
        return f"{jobs}, because of earlier work that did not succeed."
    batches = dict.fromkeys(str(each.batch.id) for each in (*upstream.causes, scope))
    to_retry = " ".join(batches)
    is_one_job = sum(len(part.positions) for each in upstream.causes for part in each.parts) == 1
    if len(batches) == 1 and is_one_job:
        to_retry = first.example
    return f"{jobs}, because {first.example} did not succeed. Next: surefoot retry {to_retry}"


def add_warnings(
    retries: Sequence[BatchPreview], ledger: LedgerReader, sees: Callable[[str], bool]
) -> None:
    """Warn in the previews of a retry. An earlier batch that is retried too is no obstacle."""
    retried = {preview.id for preview in retries}
    for preview in (each for each in retries if each.jobs):
        whole = whole_batch(ledger, find_batch(ledger, preview.id))
        scope = previewed_jobs.scope_to_change(ledger, Action.RETRY, whole, preview)
        upstream = upstream_of(scope, ledger)
        earlier = {each.batch.id for each in upstream.causes} - {preview.id}
        if upstream.blocked and not (earlier and earlier <= retried):
            preview.warnings.append(warning(upstream, scope, sees, ledger))


async def retry(
    view: ReadView,
    scope: Scope,
    sees: Callable[[str], bool],
    apply: Callable[[int], Awaitable[int]],
) -> tuple[int, list[str]]:
    """Return how many jobs will run, and any warning.

    Unless the retry is futile, this calls `apply` with the number of jobs that are blocked.
    """
    upstream = await view.on_snapshot(partial(upstream_of, scope))
    if not upstream.blocked:
        return await apply(0), []
    text = await view.on_snapshot(partial(warning, upstream, scope, sees))
    changed = 0 if upstream.is_futile else await apply(upstream.blocked)
    return max(0, changed - upstream.blocked), [text]
