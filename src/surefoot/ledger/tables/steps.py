"""Steps: their counts of jobs, their definitions, their items and their dependencies."""

from collections.abc import Iterator, Sequence

from surefoot.ledger.drivers.base import Row
from surefoot.ledger.tables.base import Tables
from surefoot.protocol import codec
from surefoot.protocol.states import JobState, Reason
from surefoot.spec.batch import StepSpec
from surefoot.spec.edges import Edge
from surefoot.spec.settings import Settings


class StepRow(Row):
    """A step, with the number of its jobs in each state."""

    id: int
    batch: int
    name: str
    submitter: str
    """The user who submitted the step. With `--into`, that need not be the batch's owner."""
    paused: bool
    stopped: bool
    """True if the step was cancelled as a whole."""
    stopped_with: str
    """The name of the step or group that was cancelled, or "" if the whole batch was."""
    total: int
    waiting: int
    ready: int
    running: int
    succeeded: int
    failed: int
    cancelled: int
    skipped: int
    omitted: int
    cached: int
    publishing: int
    ready_since: float | None
    command: str
    """The command template, for display."""
    encoded_settings: bytes

    def count(self, state: JobState) -> int:
        jobs: int = getattr(self, state)
        return jobs

    def settings(self) -> Settings:
        """Return the settings as they are now. The step's spec has them as they were submitted."""
        return codec.decode(self.encoded_settings, Settings)


class StepSpecRow(Row):
    """A step's encoded definition, and the submission, batch and project that it belongs to."""

    submission: int
    spec: bytes
    batch: int
    project: str


class EdgesRow(Row):
    """Some of the encoded dependencies of the step `consumer`."""

    consumer: int
    edges: bytes


class StepReads(Tables):
    """Looks up steps. `Specs` caches the parts of a step that do not change."""

    def get(self, step: int) -> StepRow:
        return self._database.one(StepRow, "step", step=step)

    def of_batch(self, batch: int) -> list[StepRow]:
        return self._database.all(StepRow, "steps", batch=batch)

    def named(self, batch: int, name: str) -> list[StepRow]:
        """List the step with this name, and the steps in the group with this name."""
        return self._database.all(StepRow, "steps_named", batch=batch, name=name)

    def find_id(self, batch: int | None, name: str) -> int | None:
        return self._database.first_value(int, "step_id", batch=batch, name=name)

    def spec(self, step: int) -> StepSpecRow:
        return self._database.one(StepSpecRow, "step_spec", step=step)

    def item_page(self, step: int, source: int, page: int) -> list[list[str]]:
        data = self._database.one_value(bytes, "item_page", step=step, source=source, page=page)
        return codec.decode(data, list[list[str]])

    def edges(self, step: int) -> list[Edge]:
        lists = self._database.column(bytes, "edges", step=step)
        return [edge for data in lists for edge in codec.decode(data, list[Edge])]

    def edges_of_batch(self, batch: int) -> Iterator[EdgesRow]:
        return self._database.stream(EdgesRow, "edges_of_batch", batch=batch)


class StepWrites(StepReads):
    """Creates steps. Changes that the core makes to a live step go through `save_state`."""

    def insert(
        self, batch: int, submission: int, spec: StepSpec, total: int, submitter: str
    ) -> int:
        """Insert a step whose jobs are all waiting, and return its id."""
        database = self._database
        step = database.insert(
            "insert_step", batch=batch, name=spec.name, submitter=submitter, total=total
        )
        database.run(
            "insert_step_spec",
            step=step,
            submission=submission,
            command=spec.described(),
            settings=codec.encode(spec.settings),
            spec=codec.encode(spec),
        )
        state, reason = JobState.WAITING, Reason.UPSTREAM
        database.run("save_span", step=step, state=state, reason=reason, start=0, stop=total)
        return step

    def insert_item_page(
        self, step: int, source: int, page: int, rows: Sequence[Sequence[str]]
    ) -> None:
        data = codec.encode(rows)
        self._database.run("insert_item_page", step=step, source=source, page=page, data=data)

    def insert_edges(self, step: int, edges: Sequence[Edge]) -> None:
        self._database.run("insert_edges", step=step, edges=codec.encode(edges))
