"""Have owed outputs published, in the order of their commits, and record what came of it."""

from functools import partial
from typing import NamedTuple

from surefoot.core import attempts, reopening
from surefoot.core.model import Standing, Step
from surefoot.core.state import State
from surefoot.ledger.inserting import output_key
from surefoot.ledger.loading import load_ended_jobs
from surefoot.ledger.reading import Reader
from surefoot.ledger.specs import StoredStep
from surefoot.server.flow import results
from surefoot.spec import paths
from surefoot.spec.files import File
from surefoot.spec.text import printable, to_bytes
from surefoot.wire import codec, link
from surefoot.wire.states import JobState, NoteKind, Reason

_JOBS_PER_ORDER = 1000
_FAILED = Standing(JobState.FAILED, Reason.PUBLISH_FAILED)


class _Sent(NamedTuple):
    stored: StoredStep
    position: int
    was_cached: bool
    records: list[dict[str, object]]
    """The rows of `published` that it changes."""


class Publishing:
    def __init__(self) -> None:
        self._sent: dict[int, _Sent] = {}

    def next_order(self, reader: Reader) -> link.Publish:
        """An order that was never answered is simply made again."""
        database = reader.database
        self._sent, publications = {}, []
        latest: dict[bytes, int] = {}
        for row in database.all("owed", limit=_JOBS_PER_ORDER):
            stored, result = reader.specs.step(row["step"]), row["result"]
            context, root = stored.context, stored.context.destination
            outputs = paths.outermost(
                output.path for output in stored.jobs.outputs(row["position"])
            )
            sent = self._sent[row["owed"]] = _Sent(stored, row["position"], not row["miss"], [])
            earlier: set[int] = set()
            for path in outputs:
                key = output_key(root, path)
                before = (
                    latest.get(key)
                    or (database.one("published", path=key) or {"result": 0})["result"]
                )
                latest[key] = result
                if before != result:
                    earlier.add(before)
                    sent.records.append(
                        {"path": key, "result": result, "root": len(to_bytes(root))}
                    )
            digests = [
                f.digest for each in earlier if each for f in reader.specs.result(each).files
            ]
            files = codec.decode(row["files"], list[File])
            is_link = context.publish.mode == "link"
            publications.append(
                link.Publication(
                    row["owed"], root, outputs, files, digests, stored.batch, is_link, context.umask
                )
            )
        return link.Publish(publications)

    def on_published(self, reader: Reader, state: State, published: link.Published) -> None:
        database = reader.database
        outcomes = {each.id: each for each in published.outcomes if each.id in self._sent}
        failed = {id_ for id_, each in outcomes.items() if each.error or each.damaged}
        database.write(
            "save_published",
            [row for id_, sent in self._sent.items() if id_ not in failed for row in sent.records],
        )
        # Damage comes first: it reopens dependants, whose own outcomes then no longer matter.
        for owed in sorted(
            self._sent, key=lambda id_: not (id_ in failed and outcomes[id_].damaged)
        ):
            sent = self._sent[owed]
            batch = state.batches.get(sent.stored.batch)
            if batch is None:
                continue
            step, outcome = batch.by_name[sent.stored.spec.name], outcomes.get(owed)
            if outcome:
                _note(reader, state, step, sent, outcome)
            if database.one("settle_owed", owed=owed):
                _settle(reader, state, step, sent.position, outcome)
        self._sent = {}


def _note(reader: Reader, state: State, step: Step, sent: _Sent, outcome: link.Outcome) -> None:
    database, position = reader.database, sent.position
    kept = [f"{path}, kept as {place}" for path, place in outcome.moved_aside]
    results.add_notes(database, step, position, NoteKind.REPLACED, kept)
    if kept:
        state.record(step.batch, NoteKind.REPLACED, printable("; ".join(kept[:5])), step, position)
    elif sent.was_cached and not sent.records:
        results.add_notes(database, step, position, NoteKind.RESTORED, outcome.written)


def _settle(
    reader: Reader, state: State, step: Step, position: int, outcome: link.Outcome | None
) -> None:
    job_at = range(position, position + 1)
    state.stop_owing(step, job_at)
    if outcome and outcome.damaged:
        results.recompute(reader, state, step, position, outcome.damaged[0])
    elif outcome and outcome.error:
        ended_jobs = partial(load_ended_jobs, reader.database)
        reopening.move_ended(state, step, job_at, [JobState.SUCCEEDED], _FAILED, ended_jobs)
        evidence = to_bytes(outcome.error)
        reader.database.all("save_job_evidence", step=step.id, position=position, evidence=evidence)
        attempts.enforce_max_failures(state, step)
