"""Cache ledger data that rarely or never changes: step specs, items, contexts and results."""

from collections.abc import Callable, Sequence
from functools import cached_property, lru_cache, partial

from surefoot.core.files import output_mtimes
from surefoot.ledger.drivers.base import Database
from surefoot.ledger.tables.batches import BatchReads
from surefoot.ledger.tables.calls import CallReads
from surefoot.ledger.tables.late_items import LateItemReads, LateItemRow
from surefoot.ledger.tables.nodes import NodeReads
from surefoot.ledger.tables.results import ResultReads
from surefoot.ledger.tables.steps import StepReads, StepSpecRow
from surefoot.protocol import codec
from surefoot.spec.batch import ROWS_PER_PAGE, Context, Jobs, StepSpec
from surefoot.spec.calls import CallPage, StoredCall
from surefoot.spec.commands import CommandTemplate
from surefoot.spec.graph.pairing import Partners
from surefoot.spec.items import GrowingItems, Items
from surefoot.spec.late_sources import LateItem, LateItems
from surefoot.spec.produced_files import ProducedFiles

_ItemPages = Callable[[int, int, int], list[list[str]]]
"""A function that returns a page of rows, given a step, one of its sources and a page number."""
_CallPages = Callable[[int, int], CallPage]
"""A function that returns a page of calls, given a step and the page's first position."""


class StoredStep:
    """A step's definition from the ledger. Its items and command are built on first use."""

    def __init__(
        self,
        step: int,
        row: StepSpecRow,
        context: Context,
        pages: _ItemPages,
        call_pages: _CallPages,
        database: Database,
    ) -> None:
        self.id = step
        self.batch = row.batch
        self.project = row.project
        self.spec = codec.decode(row.spec, StepSpec)
        self.context = context
        self.partners: dict[int, Partners] = {}
        """Indexes of this step's jobs, by the id of a dynamic step whose jobs pair with them."""
        self._pages = pages
        self._call_pages = call_pages
        self._last_calls = range(0)
        self._database = database
        self._late_items = LateItemReads(database)
        self._late_rows: dict[int, LateItemRow] = {}

    @cached_property
    def items(self) -> Items:
        spec = self.spec
        if spec.call and spec.call.is_open:
            return GrowingItems(spec.sources, lambda: StepReads(self._database).get(self.id).total)
        if not spec.late or not spec.is_dynamic:
            return spec.items()
        count = partial(self._late_items.count, self.id)
        return LateItems(spec.sources, spec.zipped, spec.late, self.row, self.late_item, count)

    @property
    def placeholders(self) -> range:
        """The positions of the jobs that started as placeholders."""
        return self.items.placeholders if isinstance(self.items, LateItems) else range(0)

    def late_item(self, position: int) -> LateItem | None:
        row = self._late_row(position)
        return row.item() if row else None

    def placeholder_of(self, position: int) -> int:
        """Return the placeholder that a job came from. For a step that has none, return 0."""
        if not self.spec.is_dynamic:
            return 0
        row = None if position in self.placeholders else self._late_row(position)
        return row.placeholder if row else position

    def jobs_of(self, placeholder: int) -> list[range]:
        if not self.spec.is_dynamic:
            return [range(self.items.total)]
        added = self._late_items.added_by(self.id, placeholder)
        return [run for run in (range(placeholder, placeholder + 1), added) if run]

    def _late_row(self, position: int) -> LateItemRow | None:
        """Only rows that exist are cached, because a placeholder may get its row at any time."""
        if position not in self._late_rows and (row := self._late_items.get(self.id, position)):
            if len(self._late_rows) >= ROWS_PER_PAGE:
                self._late_rows.clear()
            self._late_rows[position] = row
        return self._late_rows.get(position)

    @cached_property
    def jobs(self) -> Jobs:
        return Jobs(self.spec, self.items, self.row)

    @cached_property
    def command(self) -> CommandTemplate:
        return self.spec.command()

    def row(self, source: int, index: int) -> Sequence[str]:
        page, offset = divmod(index, ROWS_PER_PAGE)
        return self._pages(self.id, source, page)[offset]

    def call(self, position: int) -> tuple[StoredCall, CallPage]:
        start = self._last_calls.start
        if position not in self._last_calls:
            start = CallReads(self._database).page_start(self.id, position)
        page = self._call_pages(self.id, start)
        self._last_calls = page.positions
        return page.calls[position - start], page

    def address(self, position: int) -> str:
        """Return the address of one of the step's jobs, such as `12/align/7`."""
        return f"{self.batch}/{self.spec.name}/{self.items.number(position)}"


class Specs:
    """LRU caches of step definitions, item pages and results, for one database connection."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._steps = StepReads(database)
        self._results = ResultReads(database)
        self.clear()

    def clear(self) -> None:
        self.step = lru_cache(1024)(self._read_step)
        self.step_id = lru_cache(1024)(self._read_step_id)
        self.result = lru_cache(64)(self._read_result)
        self.dated_result = lru_cache(64)(self._date_result)
        self.work_directory = lru_cache(1024)(NodeReads(self._database).work_directory)
        self._page = lru_cache(64)(self._steps.item_page)
        self._call_page = lru_cache(32)(CallReads(self._database).page)
        self._context = lru_cache(32)(BatchReads(self._database).context)

    def _read_step(self, step: int) -> StoredStep:
        row = self._steps.spec(step)
        context = self._context(row.submission)
        return StoredStep(step, row, context, self._page, self._call_page, self._database)

    def _read_step_id(self, batch: int, name: str) -> int:
        if (step := self._steps.find_id(batch, name)) is None:
            raise LookupError(f"batch {batch} has no step {name}")
        return step

    def _read_result(self, result: int) -> ProducedFiles:
        return ProducedFiles(self._results.files(result))

    def _date_result(self, result: int, not_before_ns: int) -> ProducedFiles:
        """Return a result's files, with the modification times that they get as a job's outputs."""
        return ProducedFiles(output_mtimes.dated(self.result(result).files, result, not_before_ns))
