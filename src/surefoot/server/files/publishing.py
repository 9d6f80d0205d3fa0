"""Build orders to publish pending outputs, in commit order, and record the outcomes."""

from collections.abc import Mapping
from functools import partial
from typing import NamedTuple

from msgspec.structs import replace

from surefoot.core.files import output_mtimes
from surefoot.core.files.publishing import (
    Owner,
    PublishedOutput,
    Replacement,
    on_publish_failed,
    owner_of,
    server_may_publish,
)
from surefoot.core.model.entities import Batch, Step
from surefoot.core.model.state import State
from surefoot.ledger.load_state import load_ended_jobs
from surefoot.ledger.reader import LedgerReader
from surefoot.ledger.spec_cache import StoredStep
from surefoot.ledger.tables.publishing import UnpublishedRow
from surefoot.protocol import codec, link
from surefoot.protocol.states import NoteKind
from surefoot.server.files import results
from surefoot.server.files.input_resolver import InputResolver
from surefoot.server.files.records import JobResult, of_jobs
from surefoot.server.transaction import Transaction
from surefoot.spec import paths, url_access, urls
from surefoot.spec.batch import Context
from surefoot.spec.files import File
from surefoot.spec.modes import PublisherMode, SubmitterMode
from surefoot.spec.output_fates import Fate, OutputFates
from surefoot.spec.produced_files import ProducedFiles
from surefoot.spec.text import printable

_JOBS_PER_ORDER = 1000


class _Sent(NamedTuple):
    stored: StoredStep
    position: int
    was_cached: bool
    not_before_ns: int
    replacement: Replacement
    withheld: list[str]
    """The outputs that are not published."""
    lost: list[File]
    """The files that the job was to keep in the store, but that `gc` has removed."""

    def records(self, etags: Mapping[str, str] = {}) -> dict[str, PublishedOutput]:
        """Return the ledger records to save for this job's outputs once they are published."""
        return {
            output: PublishedOutput(
                output.rstrip("/"),
                self.replacement.result,
                self.stored.batch,
                self.not_before_ns,
                {path: etag for path, etag in etags.items() if paths.is_within(path, output)},
                output in self.withheld,
            )
            for output in (*self.replacement.outputs, *self.withheld)
        }


def next_context(ledger: LedgerReader, batch: int) -> Context:
    """Return the context of the submission whose outputs are next to be published."""
    return ledger.specs.step(ledger.publishing.unpublished(batch, limit=1)[0].step).context


def next_to_publish(ledger: LedgerReader, batch: Batch) -> tuple[Step, Owner]:
    """Return the step whose outputs are next to be published, and who must own those outputs."""
    return _step_and_owner(ledger, batch, ledger.publishing.unpublished(batch.id, limit=1)[0])


def _step_and_owner(ledger: LedgerReader, batch: Batch, row: UnpublishedRow) -> tuple[Step, Owner]:
    stored = ledger.specs.step(row.step)
    step = batch.by_name[stored.spec.name]
    return step, owner_of(step, stored.context, row.ran_as_submitter, was_cached=not row.miss)


def is_published_by_server(
    ledger: LedgerReader, state: State, batch: int, context: Context, owner: Owner
) -> bool:
    """Return whether the server itself publishes outputs, because a form has no client to do so."""
    if batch in state.batches and state.batches[batch].needs_node_to_publish:
        return False
    may_publish = server_may_publish(state.nodes.values(), context, owner)
    return may_publish and ledger.workflows.run_of(batch) is not None


def dropped_of(ledger: LedgerReader, result: int, is_intermediate: bool) -> dict[str, bool]:
    """Map each digest of a result that `gc` has dropped to whether the file may stay missing.

    An intermediate file does not have to be made again, unless it is a final output of this batch.
    """
    rows = ledger.objects.tombstones_of_result(result)
    return {row.digest: is_intermediate and row.intermediate for row in rows}


def lost_from_store(fates: OutputFates, files: list[File], dropped: dict[str, bool]) -> list[File]:
    """List the `publish: false` files of a cached result that are gone, and have to be made."""
    stored = fates.files(files, Fate.STORED) if dropped else []
    return [file for file in stored if dropped.get(file.digest) is False]


class Publishing:
    """One order to publish outputs. If the order is never answered, a new one is built."""

    def __init__(self, ledger: LedgerReader, batch: Batch, context: Context) -> None:
        self.secrets: list[str] = []
        """The names of the secrets that must be added to the order's variables."""
        self.project = ""
        self._batch = batch
        self._sent: dict[int, _Sent] = {}
        self._root = context.destination
        self.order = link.PublishOrder([], batch.id, {}, context.submitter is SubmitterMode.REMOTE)
        self.context = context
        self.first_step, self.owner = next_to_publish(ledger, batch)
        self.order.unix_account = self.owner.unix_account
        self._fill(ledger, context)
        if context.publisher is PublisherMode.NODE and not urls.is_url(self._root):
            self._add_provenance(ledger)

    def _add_provenance(self, ledger: LedgerReader) -> None:
        """Give each publication its record. Those that do not fit wait for a later order."""
        jobs = [
            JobResult(s.stored.id, s.position, s.replacement.result) for s in self._sent.values()
        ]
        for publication, record in zip(
            self.order.publications, of_jobs(ledger, jobs), strict=False
        ):
            publication.record = record
        self.order.publications = [each for each in self.order.publications if each.record]
        self._sent = {each.id: self._sent[each.id] for each in self.order.publications}

    def _fill(self, ledger: LedgerReader, context: Context) -> None:
        root = context.destination
        queued: list[tuple[UnpublishedRow, StoredStep, OutputFates, list[str], list[str]]] = []
        for row in ledger.publishing.unpublished(self.order.batch, _JOBS_PER_ORDER):
            stored = ledger.specs.step(row.step)
            if stored.context is not context and stored.context != context:
                break
            _, owner = _step_and_owner(ledger, self._batch, row)
            if owner._replace(refused_by=self.owner.refused_by) != self.owner:
                break  # The node was chosen for one account.
            if urls.is_url(root):
                access = self._access(ledger, stored, row.position)
                if not queued:
                    self.order.variables, self.secrets = access
                    self.project = stored.project
                elif access != (self.order.variables, self.secrets):
                    break  # An order has one set of credentials.
            fates = stored.jobs.fates(row.position)
            queued.append((row, stored, fates, fates.outputs(Fate.PUBLISHED), fates.withheld()))
        # Within a batch each path belongs to one job, so no two publications here have the same
        # path.
        declared = (path for *_, outputs, withheld in queued for path in (*outputs, *withheld))
        records = ledger.publishing.records(root, declared)
        published = {path: record for path, record in records.items() if not record.is_withheld}
        for row, stored, fates, outputs, withheld in queued:
            result, files = row.result, codec.decode(row.files, list[File])
            if withheld:
                # What a newer batch has published stays, together with its record.
                withheld = [
                    path
                    for path in withheld
                    if path not in published or published[path].batch <= stored.batch
                ]
                # An old copy is published as absent, so that nobody takes it for the result.
                outputs += (path for path in withheld if path in published)
            before = {output: published[output] for output in outputs if output in published}
            replacement = Replacement(stored.batch, result, outputs, before)
            others = {record.result for record in before.values()} - {result}
            listings = {id_: ledger.specs.result(id_) for id_ in others} | {
                result: ProducedFiles(files)
            }
            dropped = {} if row.miss else dropped_of(ledger, result, row.is_intermediate)
            lost = lost_from_store(fates, files, dropped)
            sent = _Sent(
                stored, row.position, not row.miss, row.not_before_ns, replacement, withheld, lost
            )
            self._sent[row.publish_order] = sent
            self.order.publications.append(
                link.Publication(
                    row.publish_order,
                    root,
                    outputs,
                    fates.files(
                        output_mtimes.dated(files, result, sent.not_before_ns), Fate.PUBLISHED
                    ),
                    list(replacement.files_to_overwrite(listings)),
                    stored.batch,
                    context.publish.mode == "link",
                    context.umask,
                    dropped,
                    is_marked=context.marks(outputs),
                    is_to_project=context.publish.to is None,
                )
            )

    def _access(
        self, ledger: LedgerReader, stored: StoredStep, position: int
    ) -> tuple[dict[str, str], list[str]]:
        """Return the variables and the names of the secrets with which a job publishes to a URL."""
        stated = {}
        if url_access.names_among(stored.spec.env):
            job = InputResolver(ledger).job(stored, position)
            stated = stored.command.environment(job.named, job.lists)
        context, step = stored.context, self._batch.by_name[stored.spec.name]
        variables = url_access.of_job(context.environment, context.submitter, stated)
        return variables, url_access.names_among(step.settings.secrets)

    def on_published(self, tx: Transaction, published: link.Published) -> None:
        outcomes = {each.id: each for each in published.outcomes if each.id in self._sent}
        for id_, sent in self._sent.items():
            if sent.lost:
                outcomes[id_] = replace(
                    outcomes.get(id_, link.PublicationResult(id_)), damaged=sent.lost
                )
        failed = {id_ for id_, each in outcomes.items() if each.error or each.damaged}
        records: dict[str, PublishedOutput] = {}
        for id_, sent in self._sent.items():
            if id_ not in failed:
                records |= sent.records(outcomes[id_].etags if id_ in outcomes else {})
        tx.ledger.publishing.save_records(self._root, records)
        # Handle damaged outputs first. That reopens the jobs that depend on them, and the outcomes
        # of those jobs then no longer matter.
        for order in sorted(
            self._sent, key=lambda id_: not (id_ in failed and outcomes[id_].damaged)
        ):
            sent = self._sent[order]
            batch = tx.state.batches.get(sent.stored.batch)
            if batch is None:
                continue
            step, outcome = batch.by_name[sent.stored.spec.name], outcomes.get(order)
            if outcome:
                _save_notes(tx, step, sent, outcome)
            if outcome and outcome.cids:
                tx.ledger.publishing.save_cids(order, outcome.cids)
            if tx.ledger.publishing.remove_from_queue(order):
                _finish_job(tx, step, sent.position, outcome)


def _save_notes(tx: Transaction, step: Step, sent: _Sent, outcome: link.PublicationResult) -> None:
    notes, position = tx.ledger.notes, sent.position
    for kind, texts in sent.replacement.notes(outcome.moved_aside).items():
        notes.add(step.id, position, kind, texts)
        tx.state.record(
            step.batch, NoteKind.REPLACED, printable("; ".join(texts[:5])), step, position
        )
    if not outcome.moved_aside and sent.was_cached and sent.replacement.is_repeat():
        notes.add(step.id, position, NoteKind.RESTORED, outcome.written)


def _finish_job(
    tx: Transaction, step: Step, position: int, outcome: link.PublicationResult | None
) -> None:
    tx.state.mark_published(step, range(position, position + 1))
    if outcome and outcome.damaged:
        results.recompute(tx, step, position, outcome.damaged[0])
    elif outcome and outcome.error:
        on_publish_failed(tx.state, step, position, partial(load_ended_jobs, tx.ledger))
        tx.ledger.results.save_failures(step.id, {position: outcome.error})
