"""What never changes about a step, read once: its spec, its items and its batch's context."""

from collections.abc import Sequence
from functools import lru_cache

from surefoot.ledger.database import Database
from surefoot.spec.batch import ROWS_PER_PAGE, Context, StepSpec
from surefoot.spec.items import Items
from surefoot.wire import codec


class Specs:
    def __init__(self, database: Database) -> None:
        self._database = database
        self.step = lru_cache(1024)(self._read_step)
        self.items = lru_cache(1024)(self._read_items)
        self.context = lru_cache(32)(self._read_context)
        self._page = lru_cache(64)(self._read_page)

    def values(self, step: int, position: int) -> list[str]:
        def read_row(source: int, index: int) -> Sequence[str]:
            page, offset = divmod(index, ROWS_PER_PAGE)
            return self._page(step, source, page)[offset]

        return self.items(step).values(position, read_row)

    def _read_step(self, step: int) -> StepSpec:
        return codec.decode(self._database.one("step_spec", step=step)["spec"], StepSpec)

    def _read_items(self, step: int) -> Items:
        spec = self.step(step)
        return Items(spec.sources, spec.zipped)

    def _read_context(self, batch: int) -> Context:
        return codec.decode(self._database.one("context", batch=batch)["context"], Context)

    def _read_page(self, step: int, source: int, page: int) -> list[list[str]]:
        row = self._database.one("item_page", step=step, source=source, page=page)
        return codec.decode(row["data"], list[list[str]])
