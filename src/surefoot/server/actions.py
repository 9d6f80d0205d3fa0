"""Requests that change something. Each runs in a round, and acts once however often it comes."""

from surefoot.core import steering
from surefoot.core.state import State
from surefoot.ledger.loading import load_batch, load_ended_jobs
from surefoot.ledger.reading import Reader
from surefoot.ledger.saving import insert_batch
from surefoot.server.uploads import Upload
from surefoot.spec.text import counted, printable
from surefoot.wire.states import Action
from surefoot.wire.views import Steer


def submit(reader: Reader, upload: Upload, request: str, state: State) -> tuple[int, bool]:
    """Return the batch's id, and whether its key had been used before."""
    database, spec = reader.database, upload.spec
    earlier = database.one(
        "batch_already_submitted", request=request, project=spec.project, key=spec.key
    )
    if earlier:
        return earlier["id"], earlier["request"] != request
    batch = insert_batch(database, spec, upload.totals, upload.pages(), request, state.wall)
    steering.submit(state, load_batch(database, database.one("batch", id=batch), state.nodes))
    return batch, False


def steer(
    reader: Reader, action: Action, address: str, body: Steer, request: str | None, state: State
) -> tuple[str, int]:
    """Return the address in full, and how many jobs were changed."""
    database, scope = reader.database, reader.resolve(address)
    if done := database.one("request_already_done", batch=scope.batch["id"], request=request):
        return scope.address, done["changed"]
    batch = state.batches.get(scope.batch["id"])
    if batch is None:
        batch = load_batch(database, scope.batch, state.nodes)
        state.admit(batch)
        state.changes.batches[batch] = None  # So that it is let go again if it stays ended.
    steps = {step.id: step for step in batch.steps}
    targets = []
    for part in scope.parts:
        step = steps[part.step["id"]]
        ended = load_ended_jobs(database, step, part.positions, steering.REOPENS.get(action, ()))
        targets.append(steering.Target(step, part.positions, ended))
    changed = steering.steer(state, action, targets, body.settings)
    if changed:
        written = (printable(f"{key} {value}") for key, value in body.settings.items())
        message = ", ".join(written) if action is Action.SET else counted(changed, "job")
        is_batch = scope.address == str(batch.id)
        one_step = targets[0].step if len(targets) == 1 and not is_batch else None
        position = targets[0].positions.start if scope.is_job else None
        state.record(batch, action, message, one_step, position, request, changed)
    return scope.address, changed
