"""Preview which jobs an action with selectors would change.

A preview lists the jobs by position. The client shows it, and sends it back batch by batch. So the
action can never be wider than what was shown, whatever has happened to the queue in between.
"""

from collections.abc import Iterable, Iterator
from itertools import chain, islice

from surefoot.core.model.intervals import Intervals
from surefoot.errors import BadInput
from surefoot.ledger.addresses import JobRange
from surefoot.ledger.reader import LedgerReader
from surefoot.ledger.selection import (
    SearchedStep,
    Selector,
    matching_jobs,
    positions_in_state,
    search,
)
from surefoot.ledger.tables.batches import BatchRow
from surefoot.ledger.tables.steps import StepRow
from surefoot.protocol.selection import BatchPreview, SelectionQuery, StepPreview
from surefoot.protocol.states import UNFINISHED, UNSUCCESSFUL, Action, BatchState, JobState, Reason
from surefoot.server.batches.selectors import job_states_of, refuse_cause, states_of
from surefoot.spec.batch_checks import groups_of
from surefoot.spec.text import counted, shell_word

_EXAMPLES = 3
_STEP_STATES = (BatchState.RUNNING, BatchState.PAUSED)


def with_states(action: Action, query: SelectionQuery, selector: Selector) -> Selector:
    """Add the states that `action` applies to. Refuse the selectors that it cannot obey exactly."""
    if action is not Action.RETRY:
        refuse_cause(query, "retry --running" if action is Action.REQUEUE else action)
    if action is Action.CANCEL:
        return selector._replace(states=job_states_of(query, UNFINISHED, action) or UNFINISHED)
    if action is Action.REQUEUE:
        job_states_of(query, [JobState.RUNNING], "retry --running")
        return selector._replace(states=[JobState.RUNNING])
    if action is Action.RETRY:
        if query.state == JobState.RUNNING:
            raise BadInput("to kill running jobs and queue them again, use retry --running.")
        only_failed = query.reaches_across_batches and query.cause is None
        default = [JobState.FAILED] if only_failed else UNSUCCESSFUL
        return selector._replace(states=job_states_of(query, UNSUCCESSFUL, action) or default)
    if query.node is not None:
        command = "drain" if action is Action.PAUSE else "resume"
        raise BadInput(
            f"{action} works on whole steps, and a step's jobs can run on any node, so it cannot "
            f"take --node. Next: surefoot node {command} {shell_word(query.node)}"
        )
    states_of(query, _STEP_STATES, f"{action} works on whole steps, so it")
    return selector._replace(states=UNFINISHED)


def previews(
    ledger: LedgerReader, action: Action, query: SelectionQuery, selector: Selector
) -> Iterator[BatchPreview]:
    """Yield a preview for each batch that the action would change, oldest first."""
    for steps in search(ledger, selector):
        if action in (Action.PAUSE, Action.RESUME):
            preview = _of_pause(ledger, action, query, selector, steps)
        elif action is Action.CANCEL:
            preview = _of_cancel(ledger, query, selector, steps)
        elif action is Action.REQUEUE:
            preview = _of_requeue(ledger, query, selector, steps)
        elif not query.has_selectors:
            preview = _of_plain_retry(ledger, selector, steps)
        else:
            preview = _of_retry(ledger, query, selector, steps)
        if preview.jobs or preview.warnings:
            yield preview


def _matched(ledger: LedgerReader, selector: Selector, searched: SearchedStep) -> Intervals:
    return Intervals(jobs.positions for jobs in matching_jobs(ledger, selector, searched))


def _of_pause(
    ledger: LedgerReader,
    action: Action,
    query: SelectionQuery,
    selector: Selector,
    steps: list[SearchedStep],
) -> BatchPreview:
    batch, found = steps[0].batch, []
    state_before = BatchState.PAUSED if action is Action.RESUME else BatchState.RUNNING
    is_wanted = query.state is None or state_before in query.state.split(",")
    if is_wanted and selector.is_in_time(batch.submitted_at):
        for each in steps:
            if each.step.paused != (action is Action.RESUME):
                continue
            unfinished = _matched(ledger, Selector(states=UNFINISHED), each)
            if unfinished and each.positions.count < each.step.total:
                raise BadInput(
                    f"{action} works on a whole step or batch, and not on single jobs. Give an "
                    f"address such as {batch.id}/{each.step.name}."
                )
            if unfinished:
                found.append(step_preview(ledger, each.step, unfinished, each.positions))
    return batch_preview(batch, found)


def _of_cancel(
    ledger: LedgerReader, query: SelectionQuery, selector: Selector, steps: list[SearchedStep]
) -> BatchPreview:
    """Cancel steps as a whole where that is the same, so that the batch is reported cancelled."""
    picks_jobs = query.state is not None or query.node is not None
    chosen = [(each, _matched(ledger, selector, each)) for each in steps]
    # As with `cancel BATCH`, a step that cleans up still runs, unless it was asked for.
    unnamed = (each.step.id for each, jobs in chosen if jobs and not (each.is_named or picks_jobs))
    spared = {step for step in unnamed if ledger.specs.step(step).spec.always}
    is_whole = not picks_jobs and all(each.positions.count == each.step.total for each in steps)
    if is_whole and selector.has_times:
        everything = Selector(states=UNFINISHED)
        is_whole = all(jobs.count == _matched(ledger, everything, s).count for s, jobs in chosen)
    is_whole_batch = (
        is_whole
        and not any(each.is_named for each in steps)
        and len(steps) == len(ledger.steps.of_batch(steps[0].batch.id))
    )
    found = []
    for each, jobs in chosen:
        if jobs and each.step.id not in spared:
            found.append(
                step_preview(ledger, each.step, jobs, each.positions if is_whole else jobs)
            )
        elif jobs and is_whole_batch:
            found.append(step_preview(ledger, each.step, Intervals(), each.positions))
    preview = batch_preview(steps[0].batch, found)
    preview.is_whole_batch = is_whole_batch
    if not is_whole:
        preview.states, preview.node = [*selector.states], query.node
    return preview


def _of_requeue(
    ledger: LedgerReader, query: SelectionQuery, selector: Selector, steps: list[SearchedStep]
) -> BatchPreview:
    batch, found, warnings = steps[0].batch, [], []
    for each in steps:
        if not (jobs := _matched(ledger, selector, each)):
            continue
        if each.step.settings().on_lost == "fail":
            found.append(step_preview(ledger, each.step, Intervals(), jobs))
            warnings.append(
                f"leaving {counted(jobs.count, 'job')} of {batch.id}/{each.step.name} running, "
                "because the step has on_lost: fail. To run a job again anyway, cancel it and "
                "then retry it."
            )
        else:
            found.append(step_preview(ledger, each.step, jobs, jobs))
    preview = batch_preview(batch, found)
    preview.states, preview.node, preview.warnings = [JobState.RUNNING], query.node, warnings
    return preview


def _of_plain_retry(
    ledger: LedgerReader, selector: Selector, steps: list[SearchedStep]
) -> BatchPreview:
    """Retry whole addresses, which also ends retry delays and undoes cancels that are under way."""
    found, skipped = [], 0
    for each in steps:
        jobs = _matched(ledger, selector, each)
        delayed = positions_in_state(ledger, each.parts(), JobState.WAITING, Reason.RETRY_DELAY)
        jobs.update(chain(delayed, _being_stopped(ledger, each)))
        skipped += count_skipped_on_purpose(ledger, each.parts())
        if jobs:
            found.append(step_preview(ledger, each.step, jobs, each.positions))
    preview = batch_preview(steps[0].batch, found)
    if skipped:
        preview.warnings.append(skipped_on_purpose_warning(skipped, str(preview.id)))
    return preview


def _being_stopped(ledger: LedgerReader, searched: SearchedStep) -> Iterator[range]:
    for running in positions_in_state(ledger, searched.parts(), JobState.RUNNING):
        for attempt in ledger.attempts.of_jobs(searched.step.id, running):
            if attempt.reason is None and attempt.stop_state in UNSUCCESSFUL:
                yield range(attempt.position, attempt.position + 1)


def count_skipped_on_purpose(ledger: LedgerReader, parts: Iterable[JobRange]) -> int:
    return sum(
        positions_in_state(ledger, [part], JobState.SKIPPED, Reason.SKIPPED).count
        for part in parts
        if part.step.skipped
    )


def skipped_on_purpose_warning(count: int, address: str) -> str:
    return (
        f"this retry includes {counted(count, 'job')} of {address} that someone skipped on "
        "purpose. To retry only failures, add --state failed."
    )


def _of_retry(
    ledger: LedgerReader, query: SelectionQuery, selector: Selector, steps: list[SearchedStep]
) -> BatchPreview:
    batch = steps[0].batch
    chosen = {each.step.id: (each.step, _matched(ledger, selector, each)) for each in steps}
    if JobState.FAILED in selector.states and any(jobs for _, jobs in chosen.values()):
        failures = {
            id_: positions_in_state(ledger, job_ranges(step, jobs), JobState.FAILED).count
            for id_, (step, jobs) in chosen.items()
        }
        for step in _freed_from_max_failures(ledger, batch, failures):
            _, jobs = chosen.setdefault(step.id, (step, Intervals()))
            jobs.update(cancelled_by_max_failures(ledger, [JobRange(step, range(step.total))]))
    found = [
        step_preview(ledger, step, jobs, jobs) for _, (step, jobs) in sorted(chosen.items()) if jobs
    ]
    preview = batch_preview(batch, found)
    preview.states, preview.node, preview.cause = [*selector.states], query.node, query.cause
    return preview


def _freed_from_max_failures(
    ledger: LedgerReader, batch: BatchRow, retried: dict[int, int]
) -> Iterator[StepRow]:
    """Yield the steps for which every failure that counts towards `max_failures` is retried.

    `retried` has the number of retried failures in each step.
    """
    steps = ledger.steps.of_batch(batch.id)
    limited = {group.name for group in ledger.batches.groups(batch.id) if group.max_failures}
    failed = [(step, limited.intersection(groups_of(step.name))) for step in steps if step.failed]
    for step in (each for each in steps if each.cancelled):
        groups = groups_of(step.name)
        causes = [each for each, its in failed if each is step or its.intersection(groups)]
        if causes and all(retried.get(each.id) == each.failed for each in causes):
            yield step


def cancelled_by_max_failures(ledger: LedgerReader, parts: Iterable[JobRange]) -> Intervals:
    return positions_in_state(ledger, parts, JobState.CANCELLED, Reason.MAX_FAILURES)


def job_ranges(step: StepRow, positions: Iterable[range]) -> Iterator[JobRange]:
    return (JobRange(step, each) for each in positions)


def step_preview(
    ledger: LedgerReader, step: StepRow, jobs: Intervals, covered: Intervals
) -> StepPreview:
    first = islice(chain.from_iterable(jobs), _EXAMPLES)
    return StepPreview(
        name=step.name,
        user=step.submitter,
        jobs=jobs.count,
        examples=[ledger.specs.step(step.id).address(position) for position in first],
        positions=[(each.start, each.stop) for each in covered],
    )


def batch_preview(batch: BatchRow, steps: list[StepPreview]) -> BatchPreview:
    return BatchPreview(
        id=batch.id,
        name=batch.name,
        project=batch.project,
        submitted_at=batch.submitted_at,
        jobs=sum(step.jobs for step in steps),
        steps=steps,
    )
