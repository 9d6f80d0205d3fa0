"""Find the jobs to change when a client sends back a preview from `control_preview.py`."""

from collections.abc import Sequence
from itertools import groupby

from surefoot.core.model.intervals import Intervals
from surefoot.errors import BadInput
from surefoot.ledger.addresses import JobRange, Scope
from surefoot.ledger.causes import positions_with_cause
from surefoot.ledger.reader import LedgerReader
from surefoot.ledger.selection import positions_in_state, positions_on_nodes
from surefoot.ledger.tables.steps import StepRow
from surefoot.protocol.causes import parse_cause
from surefoot.protocol.selection import BatchPreview, StepPreview
from surefoot.protocol.states import UNFINISHED, Action, JobState
from surefoot.server.batches.control_preview import cancelled_by_max_failures, job_ranges
from surefoot.server.batches.selectors import nodes_named
from surefoot.spec.text import counted


def scope_to_change(
    ledger: LedgerReader, action: Action, whole: Scope, preview: BatchPreview
) -> Scope:
    """Return the jobs that a preview lists, given the scope of its whole batch."""
    batch = whole.batch
    if (preview.id, preview.submitted_at) != (batch.id, batch.submitted_at):
        raise BadInput(f"the preview is not of batch {batch.id}. Ask for a new preview.")
    if preview.project != batch.project:
        raise BadInput(
            f"batch {batch.id} has moved to project {batch.project} since the preview. Try again."
        )
    listed = {step.name: step for step in preview.steps}
    parts: list[JobRange] = []
    for step, everything in whole.parts:
        if (shown := listed.pop(step.name, None)) is None:
            continue
        positions = Intervals(range(*pair) for pair in sorted(shown.positions))
        if action in (Action.PAUSE, Action.RESUME):
            positions.add(everything)  # The step may have grown, and can only be paused whole.
        elif action is Action.CANCEL and not preview.states:
            _refuse_more_than_shown(step, shown, added=step.total - positions.count)
        parts += job_ranges(step, positions.within(everything))
    if listed or not parts:
        raise BadInput(f"the preview lists no jobs, or steps that {whole.address} does not have.")
    if preview.is_whole_batch:
        return Scope(str(batch.id), batch, parts, group="")
    if parts == whole.parts or parts[0].step is not parts[-1].step:
        return Scope(str(batch.id), batch, parts)
    if len(parts) == len(parts[0].positions) == 1:
        address = ledger.specs.step(parts[0].step.id).address(parts[0].positions.start)
        return Scope(address, batch, parts, is_job=True)
    return Scope(f"{batch.id}/{parts[0].step.name}", batch, parts)


def _refuse_more_than_shown(step: StepRow, shown: StepPreview, added: int) -> None:
    """Refuse to cancel a whole step if more of its jobs are unfinished than the preview counted."""
    unfinished = sum(map(step.count, UNFINISHED)) - added
    if shown.jobs and unfinished > shown.jobs:
        raise BadInput(
            f"{step.batch}/{step.name} now has {counted(unfinished, 'unfinished job')}, but the "
            f"preview counted {shown.jobs:,}. Try again."
        )


def still_matching(
    action: Action, preview: BatchPreview, ledger: LedgerReader, parts: Sequence[JobRange]
) -> list[JobRange]:
    """Leave out the jobs whose state, node or cause has changed since the preview."""
    nodes = None if preview.node is None else nodes_named(ledger, preview.node)
    found: list[JobRange] = []
    for _, group in groupby(parts, key=lambda part: part.step.id):
        of_step = list(group)
        step, matching = of_step[0].step, Intervals()
        for state in set(preview.states) - {JobState.SUCCEEDED}:
            matching.update(positions_in_state(ledger, of_step, state))
        if preview.cause is not None:
            cause = parse_cause(preview.cause)
            matching = positions_with_cause(ledger, job_ranges(step, matching), cause)
        if nodes is not None:
            matching = positions_on_nodes(ledger, step, matching, nodes)
        if action is Action.RETRY and JobState.FAILED in preview.states and step.cancelled:
            matching.update(cancelled_by_max_failures(ledger, of_step))
        found += job_ranges(step, matching)
    return found
