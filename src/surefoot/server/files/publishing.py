"""Have owed outputs published, in the order of their commits, and record what came of it."""

from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any, NamedTuple

from msgspec.structs import replace

from surefoot.core.files import dates
from surefoot.core.jobs import attempts, rerun
from surefoot.core.model.jobs import JobStatus, Step
from surefoot.core.model.nodes import Node
from surefoot.core.model.state import State
from surefoot.ledger.drivers.base import Database
from surefoot.ledger.job_queries import Reader
from surefoot.ledger.load_state import load_ended_jobs
from surefoot.ledger.spec_cache import StoredStep
from surefoot.ledger.submissions import output_key
from surefoot.protocol import codec, link
from surefoot.protocol.capabilities import Capability
from surefoot.protocol.states import JobState, NodeState, NoteKind, Reason
from surefoot.server.files import results
from surefoot.server.files.input_resolver import InputResolver
from surefoot.spec import paths, urls
from surefoot.spec.batch import Context
from surefoot.spec.files import File
from surefoot.spec.output_index import Listing
from surefoot.spec.text import from_bytes, printable, to_bytes

_JOBS_PER_ORDER = 1000
_FAILED = JobStatus(JobState.FAILED, Reason.PUBLISH_FAILED)


class _Sent(NamedTuple):
    stored: StoredStep
    position: int
    was_cached: bool
    records: dict[str, dict[str, Any]]
    """The rows of `published` that it leads to, by declared path."""
    before: dict[str, Mapping[str, Any]]
    """Those rows as they were."""

    @property
    def is_repeat(self) -> bool:
        """Say whether the same result was published at every one of its paths before."""
        results = {path: row["result"] for path, row in self.before.items()}
        return all(results.get(path) == row["result"] for path, row in self.records.items())

    def newer_batch(self, path: str) -> int | None:
        """Give the batch that last published at `path`, if it was submitted after this one."""
        batches = (row["batch"] for at, row in self.before.items() if paths.is_within(path, at))
        return next((batch for batch in batches if batch > self.stored.batch), None)


def next_context(reader: Reader, batch: int) -> Context:
    """Give the submission whose outputs are first in line."""
    return reader.specs.step(reader.database.one("owed", batch=batch, limit=1)["step"]).context


def dropped_of(database: Database, result: int, is_inner: bool) -> dict[str, bool]:
    """An intermediate need not be put back, unless it is the last thing that this batch makes."""
    rows = database.all("tombstones_of_result", id=result)
    return {row["digest"]: bool(is_inner and row["intermediate"]) for row in rows}


def capabilities_to_publish(context: Context) -> tuple[str, ...]:
    """On a disk an old agent can be told to delete nothing. In a bucket it cannot."""
    return (Capability.SAFE_PUBLISHING.value,) if context.destination.startswith("s3:") else ()


def can_publish(node: Node, context: Context) -> bool:
    if node.state is not NodeState.READY or node.closing or context.client_publishes:
        return False
    if urls.is_url(context.destination):
        if not set(capabilities_to_publish(context)) <= set(node.traits.capabilities):
            return False
        return not (context.is_foreign and node.traits.is_local)
    return node.shares(context.destination, context.is_foreign)


class Publishing:
    """One order. One that is never answered is simply made again."""

    def __init__(self, reader: Reader, batch: int, context: Context) -> None:
        self._sent: dict[int, _Sent] = {}
        variables = context.environment if urls.is_url(context.destination) else {}
        self.order = link.PublishOrder([], batch, urls.keys_among(variables), context.is_foreign)
        self._fill(reader, context)

    def _fill(self, reader: Reader, context: Context) -> None:
        database = reader.database
        publications = self.order.publications
        latest: dict[bytes, Mapping[str, Any]] = {}
        for row in database.all("owed", batch=self.order.batch, limit=_JOBS_PER_ORDER):
            stored, result = reader.specs.step(row["step"]), row["result"]
            if stored.context is not context and stored.context != context:
                break
            root = context.destination
            if urls.is_url(root) and not publications:
                job = InputResolver(reader).job(stored, row["position"])
                self.order.variables |= urls.keys_among(
                    stored.command.environment(job.named, job.lists)
                )
            outputs = paths.outermost(
                output.path for output in stored.jobs.outputs(row["position"])
            )
            sent = self._sent[row["owed"]] = _Sent(stored, row["position"], not row["miss"], {}, {})
            for path in outputs:
                key = output_key(root, path)
                if before := latest.get(key) or database.one("published", path=key):
                    sent.before[path] = before
                latest[key] = sent.records[path] = {
                    "path": key,
                    "result": result,
                    "root": len(to_bytes(root)),
                    "batch": stored.batch,
                    "not_before_ns": row["not_before_ns"],
                    "etags": None,
                }
            files = codec.decode(row["files"], list[File])
            publications.append(
                link.Publication(
                    row["owed"],
                    root,
                    outputs,
                    dates.dated(files, result, row["not_before_ns"]),
                    list(_earlier_files(reader, sent, result, files)),
                    stored.batch,
                    context.publish.mode == "link",
                    context.umask,
                    is_marked=context.marks(outputs),
                    is_to_project=context.publish.to is None,
                )
            )
            if sent.was_cached:
                publications[-1].dropped = dropped_of(database, result, row["is_inner"])

    def on_published(self, reader: Reader, state: State, published: link.Published) -> None:
        database = reader.database
        outcomes = {each.id: each for each in published.outcomes if each.id in self._sent}
        failed = {id_ for id_, each in outcomes.items() if each.error or each.damaged}
        done = ((sent, outcomes.get(id_)) for id_, sent in self._sent.items() if id_ not in failed)
        database.write("save_published", [row for each in done for row in _records(*each)])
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
            if outcome and outcome.cids:
                database.all("save_cids", owed=owed, cids=codec.encode(outcome.cids))
            if database.one("settle_owed", owed=owed):
                _settle(reader, state, step, sent.position, outcome)


def _earlier_files(reader: Reader, sent: _Sent, result: int, files: list[File]) -> Iterator[File]:
    """List what may be overwritten. A newer batch's files may not, so they are moved aside."""
    own = Listing(files)
    for path, row in sent.before.items():
        if row["batch"] > sent.stored.batch:
            continue
        was_declared = from_bytes(row["path"][row["root"] :])
        listing = own if row["result"] == result else reader.specs.result(row["result"])
        etags = codec.decode(row["etags"], dict[str, str]) if row["etags"] else {}
        for file in listing.at(was_declared):
            # Another project may have published at the same place under a longer or shorter name.
            here = path.rstrip("/") + file.path[len(was_declared) :]
            etag = etags.get(file.path)
            yield file if (here, etag) == (file.path, None) else replace(file, path=here, etag=etag)


def _records(sent: _Sent, outcome: link.Outcome | None) -> Iterator[dict[str, Any]]:
    for path, record in sent.records.items():
        if outcome and outcome.etags:
            etags = {at: etag for at, etag in outcome.etags.items() if paths.is_within(at, path)}
            yield record | {"etags": codec.encode(etags)}
        else:
            yield record


def _note(reader: Reader, state: State, step: Step, sent: _Sent, outcome: link.Outcome) -> None:
    database, position = reader.database, sent.position
    kept: dict[NoteKind, list[str]] = {}
    for path, place in outcome.moved_aside:
        if newer := sent.newer_batch(path):
            kind, text = NoteKind.REPLACED_NEWER, f"{path} of batch {newer}, kept as {place}"
        else:
            kind, text = NoteKind.REPLACED, f"{path}, kept as {place}"
        kept.setdefault(kind, []).append(text)
    for kind, texts in kept.items():
        results.add_notes(database, step, position, kind, texts)
        state.record(step.batch, NoteKind.REPLACED, printable("; ".join(texts[:5])), step, position)
    if not kept and sent.was_cached and sent.is_repeat:
        results.add_notes(database, step, position, NoteKind.RESTORED, outcome.written)


def _settle(
    reader: Reader, state: State, step: Step, position: int, outcome: link.Outcome | None
) -> None:
    job_at = range(position, position + 1)
    state.mark_published(step, job_at)
    if outcome and outcome.damaged:
        results.recompute(reader, state, step, position, outcome.damaged[0])
    elif outcome and outcome.error:
        ended_jobs = partial(load_ended_jobs, reader.database)
        rerun.move_ended(state, step, job_at, [JobState.SUCCEEDED], _FAILED, ended_jobs)
        evidence = to_bytes(outcome.error)
        reader.database.all("save_job_evidence", step=step.id, position=position, evidence=evidence)
        attempts.enforce_max_failures(state, step)
