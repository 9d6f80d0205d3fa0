"""Cache ledger data that rarely or never changes: step specs, items, contexts and results."""

from collections.abc import Sequence
from functools import cached_property, lru_cache

from surefoot.core.files import dates
from surefoot.ledger.drivers.base import Database, Row
from surefoot.protocol import codec
from surefoot.spec.batch import ROWS_PER_PAGE, Context, Jobs, StepSpec
from surefoot.spec.commands import CommandTemplate
from surefoot.spec.files import File
from surefoot.spec.items import Items
from surefoot.spec.produced_files import ProducedFiles


class StoredStep:
    """A step's definition from the ledger. Its items and command are built on first use."""

    def __init__(self, specs: "Specs", step: int, row: Row, context: Context) -> None:
        self.id = step
        self.batch: int = row["batch"]
        self.project: str = row["project"]
        self.spec = codec.decode(row["spec"], StepSpec)
        self.context = context
        self._specs = specs

    @cached_property
    def items(self) -> Items:
        return self.spec.items()

    @cached_property
    def jobs(self) -> Jobs:
        return Jobs(self.spec, self.items, self.row)

    @cached_property
    def command(self) -> CommandTemplate:
        return self.spec.command()

    def row(self, source: int, index: int) -> Sequence[str]:
        page, offset = divmod(index, ROWS_PER_PAGE)
        return self._specs.page(self.id, source, page)[offset]


class Specs:
    """LRU caches of step definitions, item pages and results, for one database connection."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self.step = lru_cache(1024)(self._read_step)
        self.step_id = lru_cache(1024)(self._read_step_id)
        self.result = lru_cache(64)(self._read_result)
        self.dated_result = lru_cache(64)(self._date_result)
        self.page = lru_cache(64)(self._read_page)
        self._context = lru_cache(32)(self._read_context)

    def _read_step(self, step: int) -> StoredStep:
        row = self._database.one("step_spec", step=step)
        return StoredStep(self, step, row, self._context(row["submission"]))

    def _read_step_id(self, batch: int, name: str) -> int:
        return int(self._database.one("step_id", batch=batch, name=name)["id"])

    def _read_result(self, result: int) -> ProducedFiles:
        return ProducedFiles(
            codec.decode(self._database.one("result_files", id=result)["files"], list[File])
        )

    def _date_result(self, result: int, not_before_ns: int) -> ProducedFiles:
        """Return a result's files, with the modification times that they get as a job's outputs."""
        return ProducedFiles(dates.dated(self.result(result).files, result, not_before_ns))

    def _read_context(self, submission: int) -> Context:
        return codec.decode(
            self._database.one("context", submission=submission)["context"], Context
        )

    def _read_page(self, step: int, source: int, page: int) -> list[list[str]]:
        row = self._database.one("item_page", step=step, source=source, page=page)
        return codec.decode(row["data"], list[list[str]])
