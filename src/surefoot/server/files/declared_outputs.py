"""Look up a batch's declared outputs in the ledger, reading only those near the wanted path."""

from collections.abc import Container, Iterator

from surefoot.core.model.entities import Batch
from surefoot.ledger.reader import LedgerReader
from surefoot.ledger.tables.declared_files import OutputRow, output_key
from surefoot.spec import paths
from surefoot.spec.graph.outputs import DeclaredOutput, OutputIndex
from surefoot.spec.text import to_bytes


class StoredOutputs:
    """The `Outputs` of some of a batch's steps, for one destination."""

    def __init__(
        self, ledger: LedgerReader, batch: Batch, destination: str, steps: Container[str]
    ) -> None:
        self._ledger = ledger
        self._batch = batch.id
        self._names = {step.id: step.name for step in batch.steps if step.name in steps}
        self._destination = destination

    def holding(self, path: str) -> DeclaredOutput | None:
        return self._index(path.rstrip("/"), with_longer=False).holding(path)

    def under(self, directory: str) -> list[DeclaredOutput]:
        return self._index(directory.rstrip("/") + "/", with_longer=True).under(directory)

    def matching(self, pattern: str) -> list[tuple[DeclaredOutput, bool]]:
        start = paths.literal_ends(pattern.rstrip("/"))[0]
        return self._index(start, with_longer=True).matching(pattern)

    def overlapping(self, path: str) -> DeclaredOutput | None:
        """Find an output at `path`, above it or inside it."""
        name = path.rstrip("/")
        return next(iter(self._index(name, with_longer=False).all() or self.under(name)), None)

    def _index(self, start: str, with_longer: bool) -> OutputIndex:
        files, index = self._ledger.declared_files, OutputIndex()
        keys = [
            output_key(self._destination, each) for each in (start, *paths.parents(start + "_"))
        ]
        rows = files.outputs_at(self._batch, keys)
        if with_longer:
            low = to_bytes(self._destination + start)
            rows += files.outputs_between(self._batch, low, low + b"\xff")
        for output in self._outputs(rows):
            index.add(output)
        return index

    def _outputs(self, rows: list[OutputRow]) -> Iterator[DeclaredOutput]:
        for row in rows:
            output = row.output()
            if row.step in self._names and row.path == output_key(self._destination, output.path):
                # Placeholders are expanded in any order, which must not change a list of inputs.
                rank = row.step << 32 | self._ledger.specs.step(row.step).placeholder_of(
                    row.position
                )
                order = rank, row.position, row.number
                yield DeclaredOutput(*order, output.path, self._names[row.step], output.side_of)
