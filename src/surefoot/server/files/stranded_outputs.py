"""Let `cancel` end jobs whose outputs no node can publish, so that their batch can end too."""

from collections.abc import Sequence
from functools import partial

from surefoot.core.files.publishing import Owner, is_stranded, on_publish_failed, owner_of
from surefoot.core.jobs.control import Target
from surefoot.core.model.entities import Batch
from surefoot.core.model.intervals import Intervals
from surefoot.core.model.state import State
from surefoot.ledger.load_state import load_ended_jobs
from surefoot.ledger.reader import LedgerReader
from surefoot.protocol.states import Action
from surefoot.server.files.publishing import is_published_by_server, next_context, next_to_publish
from surefoot.server.transaction import Transaction
from surefoot.spec.batch import Context

_EVIDENCE = (
    "the job was cancelled while no node could publish its outputs. They are still in the store: "
    "surefoot get fetches them, and surefoot retry publishes them without running the job again"
)


def _has_no_publisher(
    ledger: LedgerReader, state: State, batch: Batch, context: Context, owner: Owner
) -> bool:
    if is_published_by_server(ledger, state, batch.id, context, owner):
        return False
    return is_stranded(state.nodes.values(), context, owner)


def is_next_stranded(ledger: LedgerReader, state: State, batch: Batch) -> bool:
    """Return whether `cancel` would give up on the outputs that a batch must publish next."""
    _, owner = next_to_publish(ledger, batch)
    return _has_no_publisher(ledger, state, batch, next_context(ledger, batch.id), owner)


def give_up_on(tx: Transaction, batch: Batch, targets: Sequence[Target], who: str) -> int:
    """Fail those of the jobs whose outputs are stranded, and return their number."""
    state, ledger = tx.state, tx.ledger
    asked: dict[int, Intervals] = {}
    for step, positions in targets:
        for interval in step.saved.unpublished_at.within(positions):
            asked.setdefault(step.id, Intervals()).add(interval)
    if not asked:
        return 0
    tx.save()  # Jobs that ended earlier in this round must be in the ledger's queue too.
    stranded: dict[int, list[int]] = {}
    for row in ledger.publishing.unpublished(batch.id, batch.unpublished):
        if row.position in asked.get(row.step, ()):
            stored = ledger.specs.step(row.step)
            step = batch.by_name[stored.spec.name]
            owner = owner_of(step, stored.context, row.ran_as_submitter, was_cached=not row.miss)
            if _has_no_publisher(ledger, state, batch, stored.context, owner):
                ledger.publishing.remove_from_queue(row.publish_order)
                stranded.setdefault(step.id, []).append(row.position)
    for step in batch.steps:
        if given_up := stranded.get(step.id):
            for position in given_up:
                state.mark_published(step, range(position, position + 1))
                on_publish_failed(state, step, position, partial(load_ended_jobs, ledger))
            ledger.results.save_failures(step.id, dict.fromkeys(given_up, _EVIDENCE))
            jobs = Intervals(range(position, position + 1) for position in given_up)
            state.record_action(step, jobs, Action.CANCEL, who)
    return sum(map(len, stranded.values()))
