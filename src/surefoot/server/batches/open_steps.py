"""Add function calls to the open steps of a batch."""

from collections.abc import Sequence

from surefoot.core.jobs import control
from surefoot.core.model.entities import Step
from surefoot.errors import BadInput, Forbidden, NotFound, NotStored
from surefoot.ledger.reader import LedgerReader
from surefoot.ledger.tables.batches import BatchRow
from surefoot.ledger.tables.objects import Holder
from surefoot.server.auth.permissions import Permissions
from surefoot.server.batches.control import load_for_editing
from surefoot.server.transaction import Transaction
from surefoot.spec.batch_checks import check_size
from surefoot.spec.calls import CallPage
from surefoot.spec.text import counted, quoted


def add_calls(
    tx: Transaction, row: BatchRow, pages: Sequence[tuple[str, CallPage]], sender: Permissions
) -> None:
    """Add the pages, all or none. A page has its own positions, so a repeat changes nothing."""
    ledger, batch = tx.ledger, load_for_editing(tx, row)
    totals = {step.name: step.saved.total for step in batch.steps}
    new_pages = []
    for name, page in pages:
        if name not in totals:
            raise NotFound(f"batch {batch.id} has no step {quoted(name)}.")
        spec = ledger.specs.step(batch.by_name[name].id).spec
        if not spec.call or not spec.call.is_open:
            raise BadInput(f"calls cannot be added to {batch.id}/{name}, because it is not open.")
        if spec.call.owner != sender.user:
            raise Forbidden(f"only {spec.call.owner} may add calls to {batch.id}/{name}.")
        if not _is_saved(ledger, batch.by_name[name], page):
            page.check(totals[name], spec.cache)
            totals[name] = page.positions.stop
            new_pages.append((name, page))
    if not (pages := new_pages):
        return
    check_size(len(totals), sum(totals.values()))
    for name, position in {need for _, page in pages for call in page.calls for need in call.needs}:
        if position >= totals.get(name, 0):
            raise BadInput(
                f"a call takes the value of {name}/{position + 1}, which does not exist."
            )
    digests = {file.digest for _, page in pages for file in page.stored_files()}
    if unreadable := sender.unreadable(digests):
        raise NotStored(f"the pickle with the digest {unreadable[0]} has not been uploaded.")

    for name, page in pages:
        step, edges = batch.by_name[name], page.edges()
        ledger.calls.insert_page(step.id, page)
        if edges:
            ledger.steps.insert_edges(step.id, edges)
        control.add_calls(tx.state, step, page.positions, edges)
    if digests:
        ledger.objects.add_references(Holder("input", batch.id, row.project), digests)
        ledger.objects.delete_upload_references(sender.personal, digests)
    jobs = counted(sum(len(page.calls) for _, page in pages), "job")
    tx.state.record(batch, "submitted", jobs, who=sender.user)


def _is_saved(ledger: LedgerReader, step: Step, page: CallPage) -> bool:
    """Compare the calls too, or the sender of other calls would get the first calls' values."""
    if page.start >= step.saved.total:
        return False
    return ledger.calls.page(step.id, ledger.calls.page_start(step.id, page.start)) == page
