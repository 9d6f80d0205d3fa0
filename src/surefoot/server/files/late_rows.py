"""Find what a placeholder's late source has given: a glob's matches, or the file to read."""

from collections.abc import Callable
from typing import NamedTuple

from surefoot.core.jobs import omission
from surefoot.core.model.entities import Step
from surefoot.errors import BadInput
from surefoot.ledger.reader import LedgerReader
from surefoot.server.files.declared_outputs import StoredOutputs
from surefoot.server.files.input_resolver import InputResolver
from surefoot.server.files.returned_values import OmittedProducer
from surefoot.spec import paths, word_lists
from surefoot.spec.batch import ITEM, StepSpec
from surefoot.spec.batch_checks import check_value
from surefoot.spec.edges import Need
from surefoot.spec.files import File, InputRequest, ProducedInput
from surefoot.spec.items import names_of
from surefoot.spec.late_sources import LateItems
from surefoot.spec.text import quoted, suggestion


class Unlisted(BadInput):
    """A file that gives a step its items has not been made yet. Only a dry run meets this."""


class Matches(NamedTuple):
    """The paths that a placeholder's glob matches."""

    paths: list[str]
    declared: dict[str, ProducedInput]
    """The matches that are declared outputs. Their jobs may not have run yet."""
    lacks_a_producer: bool
    """True if there might be more, but a job was omitted or did not make an optional output."""


class LateRows:
    """Looks at the outputs of the steps before one dynamic step."""

    def __init__(self, ledger: LedgerReader, resolver: InputResolver, step: Step) -> None:
        self._ledger = ledger
        self._resolver = resolver
        self._step = step
        self._stored = stored = ledger.specs.step(step.id)
        assert stored.spec.late
        self._late = stored.spec.late
        self._outputs = StoredOutputs(
            ledger, step.batch, stored.context.destination, self._late.producers
        )

    def patterns(self, placeholder: int) -> tuple[str, str]:
        if isinstance(items := self._stored.items, LateItems):
            return items.scope(placeholder)[1:]
        return self._late.pattern, self._late.pattern

    def refuse_if_pretended(self, placeholder: int) -> None:
        for producer, _, _, bands in self._step.needs:
            for run in bands.producers_of(range(placeholder, placeholder + 1)):
                for each in producer.derived.placeholders_at.within(run):
                    if self._resolver.is_pretended(producer.id, each):
                        raise Unlisted(f"its jobs depend on what {producer.name} will make")

    def matches(self, placeholder: int) -> Matches:
        pattern, within = self.patterns(placeholder)
        found, declared, lacks = [], {}, False
        for output, is_inside in self._outputs.matching(within):
            producer = self._step.batch.by_name[output.step]
            job = range(output.position, output.position + 1)
            if not is_inside:
                found.append(output.path)
                declared[output.path.rstrip("/")] = ProducedInput(
                    output.path, output.step, job.start
                )
                continue
            if self._resolver.is_pretended(producer.id, job):
                raise Unlisted(f"its jobs depend on what {output.step} will make")
            for _, listing in self._resolver.results(producer.id, job):
                found += (p for p in listing.matching(within) if paths.is_within(p, output.path))
                lacks |= not listing.at(output.path)
        for producer, _, need, bands in self._step.needs:
            if producer.name in self._late.producers and need is not Need.RETURNS:
                runs = bands.producers_of(range(placeholder, placeholder + 1))
                lacks |= omission.first_omitted(producer, runs) is not None
        matching = (path for path in found if paths.matches(pattern, path))
        return Matches(paths.as_items(pattern, matching), declared, lacks)

    def table_file(self, placeholder: int) -> File | None:
        """Return the sheet or the list, or None if it is an optional output that was not made."""
        path = self.patterns(placeholder)[0]
        found = self._resolver.item(self._stored, InputRequest(ITEM, path))
        if found.unmade:
            raise Unlisted(f"its jobs depend on what {quoted(path)} will hold")
        if found.omitted and not found.words:
            raise OmittedProducer(found.omitted[0])
        if found.problem:
            raise BadInput(found.problem)
        if found.words and not found.files[0][0].digest:
            raise BadInput(f"{quoted(path)} is a directory")
        return found.files[0][0] if found.words else None

    def maker_of(self, file: File) -> tuple[Step, int] | None:
        output = self._outputs.holding(file.path)
        return output and (self._step.batch.by_name[output.step], output.position)


def table_rows(spec: StepSpec, path: str, read: Callable[[str], bytes]) -> list[list[str]]:
    """Parse a sheet or a list that a step made, and return the columns that `spec` uses."""
    assert spec.late and spec.late.table
    query, names = spec.late.table, names_of([spec.sources[spec.late.source]])
    table = query.read(path, spec.texts(), read)
    for name in (name for name in names if name not in table.columns):
        raise BadInput(
            f"{table.origin} has no column {quoted(name)}. {suggestion(name, table.columns)} For "
            f"literal braces write {{{{{name}}}}}."
        )
    columns, rows = [table.columns.index(name) for name in names], []
    # The step was planned before it was known which columns vary within a group.
    as_lists = {at for at in columns if table.columns[at] in set(spec.lists) - set(table.lists)}
    for number, row in enumerate(table.rows):
        for at in columns:
            check_value(row[at], table.place(number, at))
        rows.append([word_lists.joined([row[at]]) if at in as_lists else row[at] for at in columns])
    return rows
