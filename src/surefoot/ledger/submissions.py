"""Write the parts of a submission into the open transaction."""

from collections import Counter
from collections.abc import Iterable, Sequence

from surefoot.ledger.writer import LedgerWriter
from surefoot.spec.batch import Calls, Edges, Inputs, Offers, Page, Part, WorkflowFiles


def insert_parts(
    ledger: LedgerWriter,
    batch: int,
    steps: Sequence[int],
    destination: str,
    parts: Iterable[Part],
    counts: Counter[tuple[int, int | None]],
) -> None:
    """Insert parts of a submission: pages of items, edges, inputs and declared outputs.

    A part's `step` is an index into `steps`. `counts` is updated, so that the numbering of pages
    and outputs continues in the next call.
    """
    for part in parts:
        step = steps[part.step]
        if isinstance(part, Page):
            ledger.steps.insert_item_page(step, part.source, counts[step, part.source], part.rows)
            counts[step, part.source] += 1
        elif isinstance(part, Edges):
            ledger.steps.insert_edges(step, part.edges)
        elif isinstance(part, Inputs):
            ledger.declared_files.insert_inputs(step, part.bound)
        elif isinstance(part, Calls):
            ledger.calls.insert_page(step, part.page)
        elif isinstance(part, Offers):
            ledger.provenance.save_offers(step, part.offers)
        elif isinstance(part, WorkflowFiles):
            ledger.provenance.save_workflow_files(step, part)
        else:
            first_number = counts[step, None]
            ledger.declared_files.insert_outputs(
                batch, step, destination, part.declared, first_number
            )
            counts[step, None] += len(part.declared)
