"""Save and restore jobs' checkpoints.

A checkpoint is stored under the job's cache key, so that only the same work can resume from it.
"""

from surefoot.core.model.jobs import Attempt
from surefoot.core.model.nodes import Node
from surefoot.core.model.state import State
from surefoot.ledger import references
from surefoot.ledger.job_queries import Reader
from surefoot.ledger.references import Holder
from surefoot.protocol import codec, link
from surefoot.spec.files import File, OutputPath, undeclared_among


def _place(reader: Reader, attempt: Attempt) -> dict[str, object]:
    step, position = attempt.job.step.id, attempt.job.position
    row = reader.database.one("job_files", step=step, position=position)
    return {"project": reader.specs.step(step).project, "key": row and row["next_key"]}


def _are_its_checkpoint(reader: Reader, attempt: Attempt, files: list[File]) -> bool:
    stored = reader.specs.step(attempt.job.step.id)
    if not files or not (template := stored.spec.checkpoint_template()):
        return False
    paths = template.texts(stored.jobs.named(attempt.job.position), None)
    return not undeclared_among(files, [OutputPath(path) for path in paths])


def on_saved(reader: Reader, state: State, node: Node, saved: link.Saved) -> link.CheckpointAck:
    attempt = node.attempts.get(saved.attempt)
    if not attempt or not save(reader, state, attempt, saved.files):
        return link.CheckpointAck(saved.attempt, saved.number, is_accepted=False)
    job = attempt.job
    state.changes.jobs[job] = None
    message = f"of attempt {attempt.number}"
    state.record(job.step.batch, "checkpoint", message, job.step, job.position)
    return link.CheckpointAck(saved.attempt, saved.number, is_accepted=True)


def save(reader: Reader, state: State, attempt: Attempt, files: list[File]) -> bool:
    """Save `files` as the job's checkpoint, and return whether they were saved.

    `attempt` must be the job's current attempt.
    """
    job, place = attempt.job, _place(reader, attempt)
    stored = reader.specs.step(job.step.id)
    if not place["key"] or not _are_its_checkpoint(reader, attempt, files):
        return False
    digests = [file.digest for file in files]
    if references.take_back(reader.database, digests, state.last_id) is not None:
        return False
    data, before = codec.encode(files), reader.database.one("checkpoint", **place)
    if not before or before["files"] != data:
        job.losses = 0  # The job is making progress, so its earlier interruptions no longer count.
    whose = {"id": attempt.id, "batch": stored.batch, "step": stored.id}
    (id_,) = reader.database.one("save_checkpoint", **place, **whose, files=data)
    references.hold_only(reader.database, Holder("checkpoint", id_, stored.project), digests)
    return True


def to_restore(reader: Reader, attempt: Attempt) -> list[File]:
    stored = reader.specs.step(attempt.job.step.id)
    row = stored.spec.checkpoint and reader.database.one("checkpoint", **_place(reader, attempt))
    if not row:
        return []
    own = reader.database.one("job_files", step=stored.id, position=attempt.job.position)
    is_afresh = own["forced"] or not stored.context.use_cache
    if is_afresh and row["step"] != stored.id:
        return []
    files = codec.decode(row["files"], list[File])
    # The cache key does not include the checkpoint's path, so check that the path still matches.
    return files if _are_its_checkpoint(reader, attempt, files) else []


def is_among(reader: Reader, attempt: Attempt, file: File) -> bool:
    return file in to_restore(reader, attempt)


def forget(reader: Reader, attempt: Attempt) -> None:
    for (id_,) in reader.database.all("delete_checkpoint", **_place(reader, attempt)):
        reader.database.all("delete_references", kind="checkpoint", holder=id_)
