"""Handle requests that control jobs, such as cancel, pause and retry.

Each request runs in a round, and takes effect once even if it is sent again.
"""

from collections.abc import Mapping

from surefoot.core.jobs import control, first
from surefoot.core.model.entities import Batch
from surefoot.errors import BadInput, Forbidden
from surefoot.ledger.addresses import Scope
from surefoot.ledger.load_state import ScatteredEndedJobs, load_batch
from surefoot.ledger.reader import LedgerReader
from surefoot.ledger.tables.batches import BatchRow
from surefoot.protocol.states import Action, Miss
from surefoot.protocol.views import Steer
from surefoot.server.auth.secrets import check_secrets_exist
from surefoot.server.batches.overlaps import contended, overlap
from surefoot.server.files import results, stranded_outputs
from surefoot.server.transaction import Transaction
from surefoot.spec.batch_checks import check_memory_is_stated
from surefoot.spec.settings import Settings
from surefoot.spec.text import counted, from_bytes, printable
from surefoot.spec.workflow.keys import parsed


def apply(
    tx: Transaction,
    action: Action,
    scope: Scope,
    body: Steer,
    request: str | None,
    who: str,
    changed_before: int = 0,
    blocked: int = 0,
) -> tuple[str, int]:
    """Apply `action` to the jobs in `scope`, for the user `who`.

    Return the full address and how many jobs changed. `blocked` is the number of a retry's jobs
    that will only be skipped again.
    """
    ledger = tx.ledger
    if (already := ledger.batches.jobs_changed_by(scope.batch.id, request)) is not None:
        return scope.address, already
    if body.settings.get("memory") == "none":
        for part in scope.parts:
            check_memory_is_stated(ledger.specs.step(part.step.id).command, Settings())
    of_steps = {key: text for key, text in body.settings.items() if key != first.KEY}
    if secrets := parsed(of_steps).get("secrets", ()):
        _refuse_secrets_for_other_accounts(tx, scope, who)
        check_secrets_exist(ledger, scope.batch.project, secrets)
    batch, targets, changed = _apply(tx, action, scope, body.settings, who)
    changed += changed_before
    if changed:
        written = [printable(f"{key} {value}") for key, value in of_steps.items()]
        if first.KEY in body.settings:
            written.append(first.in_words(body.settings[first.KEY], changed))
        message = ", ".join(written) if action is Action.SET else counted(changed, "job")
        if blocked:
            message = _with_blocked_jobs(changed, min(blocked, changed))
        is_batch = scope.address == str(batch.id)
        one_step = None if is_batch or len({t.step for t in targets}) != 1 else targets[0].step
        position = targets[0].positions.start if scope.is_job else None
        tx.state.record(batch, action, message, one_step, position, request, changed, who)
    return scope.address, changed


def _with_blocked_jobs(changed: int, blocked: int) -> str:
    if blocked == changed:
        return f"{counted(blocked, 'job')} that cannot run"
    return f"{counted(changed - blocked, 'job')}, and {blocked:,} more that cannot run"


def _refuse_secrets_for_other_accounts(tx: Transaction, scope: Scope, who: str) -> None:
    """A secret is a variable, and one such as BASH_ENV would run code under the job's account."""
    for step in (part.step for part in scope.parts):
        if step.submitter != who and step.submitter in tx.state.unix_accounts:
            raise Forbidden(
                f"only {step.submitter} may give secrets to {scope.batch.id}/{step.name}, because "
                "its jobs run under that user's Unix account."
            )


def may_go_in_slices(ledger: LedgerReader, action: Action, scope: Scope) -> bool:
    """Return whether a request may be split over several rounds.

    A retry under a `max_failures` limit is not split, because the failures that are not yet
    retried could reach the limit and end the remaining jobs.
    """
    steps = {part.step.id: part.step for part in scope.parts}
    limits = (
        *(step.settings().max_failures for step in steps.values()),
        *(group.max_failures for group in ledger.batches.groups(scope.batch.id)),
    )
    return action is not Action.RETRY or not any(limits)


def apply_to_slice(tx: Transaction, action: Action, scope: Scope, who: str) -> int:
    batch, _, changed = _apply(tx, action, scope, {}, who)
    tx.state.pending.batches_being_edited[batch.id] = batch
    return changed


def _apply(
    tx: Transaction, action: Action, scope: Scope, settings: Mapping[str, str], who: str
) -> tuple[Batch, list[control.Target], int]:
    state, ledger = tx.state, tx.ledger
    if not scope.parts:
        return load_for_editing(tx, scope.batch), [], 0
    if action in (Action.RETRY, Action.REDO, Action.OMIT) and scope.batch.id not in state.batches:
        _refuse_overlaps(tx, scope.batch)
    batch = load_for_editing(tx, scope.batch)
    targets = [control.Target(batch.by_name[p.step.name], p.positions) for p in scope.parts]
    asked = control.ControlRequest(action, targets, scope.group, settings, who)
    changed, chosen, reopened = control.carry_out(
        state, asked, ScatteredEndedJobs(ledger, scope.parts)
    )
    results.withdraw(ledger, reopened)
    if action is Action.CANCEL:
        changed += stranded_outputs.give_up_on(tx, batch, targets, who)
    if action is Action.RETRY:  # An input that was missing at the last lookup may exist now.
        ledger.declared_files.forget_empty_lookups(batch.id)
    if action is Action.REDO:
        results.force(ledger, chosen, Miss.REDO, "it was run again with surefoot redo")
    return batch, targets, changed


def _refuse_overlaps(tx: Transaction, batch: BatchRow) -> None:
    """Refuse to reopen an ended batch if it would publish over a live batch's outputs."""
    rows = tx.ledger.declared_files.outputs(batch.id) if tx.state.batches else []
    for other, live in tx.state.batches.items():
        is_other_project = live.account.project.name != batch.project
        outputs = contended(from_bytes(row.path) for row in rows)
        if found := overlap(tx.ledger, other, outputs, is_other_project):
            raise BadInput(f"{found}, which has not ended. Next: surefoot wait {other}")


def load_for_editing(tx: Transaction, row: BatchRow) -> Batch:
    """Return the core's object for a batch. If the batch has ended, load it for this round."""
    batch = tx.state.batches.get(row.id) or load_batch(tx.ledger, tx.state, row)[0]
    # Mark the batch as changed, so that it is unloaded again if it stays ended.
    tx.state.changes.batches[batch] = None
    return batch
