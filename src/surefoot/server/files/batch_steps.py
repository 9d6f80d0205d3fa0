"""Tell what has become of the jobs that another job depends on."""

from surefoot.core.model.entities import Batch, Step
from surefoot.core.model.state import State
from surefoot.ledger.addresses import find_batch
from surefoot.ledger.load_state import load_batch
from surefoot.ledger.reader import LedgerReader


class BatchSteps:
    """Finds the core's objects for steps. A batch that has ended is loaded when it is needed."""

    def __init__(self, ledger: LedgerReader, state: State | None = None) -> None:
        self._ledger = ledger
        self._live = state.batches if state else {}
        self._loaded: dict[int, Batch] = {}

    def get(self, batch: int, name: str) -> Step:
        if batch not in self._live and batch not in self._loaded:
            scratch = State(0, 0, nodes={node.id: node for node in self._ledger.nodes.live()})
            self._loaded[batch] = load_batch(
                self._ledger, scratch, find_batch(self._ledger, batch)
            )[0]
        return (self._live.get(batch) or self._loaded[batch]).by_name[name]
