"""Handle requests that control jobs, such as cancel, pause and retry.

Each request runs in a round, and takes effect once even if it is sent again.
"""

from collections.abc import Mapping
from functools import partial

from surefoot.core.jobs import control
from surefoot.core.model.jobs import Batch
from surefoot.core.model.state import State
from surefoot.errors import BadInput
from surefoot.ledger.addresses import Scope
from surefoot.ledger.drivers.base import Row
from surefoot.ledger.job_queries import Reader
from surefoot.ledger.load_state import load_batch, load_ended_jobs
from surefoot.protocol import codec
from surefoot.protocol.states import Action, Miss
from surefoot.protocol.views import Steer
from surefoot.server.auth.secrets import check_secrets_exist
from surefoot.server.batches.submit import overlap
from surefoot.server.files import results
from surefoot.spec.batch import check_memory_is_stated
from surefoot.spec.settings import Settings
from surefoot.spec.text import counted, from_bytes, printable
from surefoot.spec.workflow.keys import parsed


def steer(
    reader: Reader,
    action: Action,
    scope: Scope,
    body: Steer,
    request: str | None,
    state: State,
    changed_before: int = 0,
) -> tuple[str, int]:
    """Apply `action` to the jobs in `scope`. Return the full address and how many jobs changed."""
    database = reader.database
    if done := database.one("request_already_done", batch=scope.batch["id"], request=request):
        return scope.address, done["changed"]
    if body.settings.get("memory") == "none":
        for part in scope.parts:
            check_memory_is_stated(reader.specs.step(part.step["id"]).command, Settings())
    check_secrets_exist(database, scope.batch["project"], parsed(body.settings).get("secrets", ()))
    batch, targets, changed = _apply(reader, action, scope, body.settings, state)
    changed += changed_before
    if changed:
        written = (printable(f"{key} {value}") for key, value in body.settings.items())
        message = ", ".join(written) if action is Action.SET else counted(changed, "job")
        is_batch = scope.address == str(batch.id)
        one_step = targets[0].step if len(targets) == 1 and not is_batch else None
        position = targets[0].positions.start if scope.is_job else None
        state.record(batch, action, message, one_step, position, request, changed)
    return scope.address, changed


def may_go_in_slices(reader: Reader, action: Action, scope: Scope, request: str | None) -> bool:
    """Return whether a request may be split over several rounds.

    A request that was already done is not split. Neither is a retry under a `max_failures` limit,
    because the failures that are not yet retried could reach the limit and end the remaining jobs.
    """
    database, batch = reader.database, scope.batch["id"]
    if database.one("request_already_done", batch=batch, request=request):
        return False
    limits = (
        *(codec.decode(part.step["settings"], Settings).max_failures for part in scope.parts),
        *(group["max_failures"] for group in database.all("groups", batch=batch)),
    )
    return action is not Action.RETRY or not any(limits)


def steer_some(reader: Reader, action: Action, scope: Scope, state: State) -> int:
    batch, _, changed = _apply(reader, action, scope, {}, state)
    state.batches_being_edited[batch.id] = batch
    return changed


def _apply(
    reader: Reader, action: Action, scope: Scope, settings: Mapping[str, str], state: State
) -> tuple[Batch, list[control.Target], int]:
    database = reader.database
    if action in (Action.RETRY, Action.REDO) and scope.batch["id"] not in state.batches:
        _refuse_overlaps(reader, state, scope.batch)
    batch = taken_up(reader, state, scope.batch)
    targets = [control.Target(batch.by_name[p.step["name"]], p.positions) for p in scope.parts]
    asked = control.Request(action, targets, scope.group, settings)
    changed, chosen, reopened = control.steer(state, asked, partial(load_ended_jobs, database))
    results.withdraw(database, reopened)
    if action is Action.RETRY:  # An input that was missing at the last lookup may exist now.
        database.all("delete_empty_findings", batch=batch.id, empty=b"[]")
    if action is Action.REDO:
        results.force(database, chosen, Miss.REDO, "it was told to run again, by redo")
    return batch, targets, changed


def _refuse_overlaps(reader: Reader, state: State, batch: Row) -> None:
    """Refuse to reopen an ended batch if it would publish over a live batch's outputs."""
    rows = reader.database.all("outputs", batch=batch["id"]) if state.batches else []
    for other, live in state.batches.items():
        is_strange = live.account.project.name != batch["project"]
        if found := overlap(reader, other, (from_bytes(row["path"]) for row in rows), is_strange):
            raise BadInput(f"{found}, which is still live. Next: surefoot wait {other}")


def taken_up(reader: Reader, state: State, row: Row) -> Batch:
    batch = state.batches.get(row["id"]) or load_batch(reader.database, reader.specs, state, row)[0]
    # Mark the batch as changed, so that it is unloaded again if it stays ended.
    state.changes.batches[batch] = None
    return batch
