"""A batch on its way to being submitted: sources are read, and every value is checked, here."""

import os
from collections.abc import Iterator, Mapping, Sequence

from surefoot.errors import BadInput, TooLarge
from surefoot.spec import limits
from surefoot.spec.batch import (
    ROWS_PER_PAGE,
    BatchSpec,
    Context,
    Page,
    StepSpec,
    check_batch,
    check_value,
)
from surefoot.spec.commands import Command, Run
from surefoot.spec.items import Range, Table
from surefoot.spec.settings import Settings
from surefoot.spec.sources import Rows
from surefoot.spec.text import from_bytes, from_system, quoted
from surefoot.spec.units import format_bytes
from surefoot.wire import codec


def current_context() -> Context:
    try:
        directory = from_system(os.getcwd())
    except OSError as error:
        raise BadInput(f"the current directory cannot be used: {error.strerror}.") from None
    umask = os.umask(0o077)
    os.umask(umask)
    environment = {
        from_bytes(name): from_bytes(value) for name, value in os.environb.items() if name
    }
    return Context(directory=directory, environment=environment, umask=umask)


class Draft:
    """A batch of one step, `main`."""

    def __init__(
        self,
        run: Run,
        sources: Sequence[Range | Rows],
        *,
        zipped: bool,
        env: Mapping[str, str],
        settings: Settings,
        name: str,
        project: str,
        key: str | None,
    ) -> None:
        self._tables = {at: rows for at, rows in enumerate(sources) if isinstance(rows, Rows)}
        described = (Table(s.columns, len(s.rows)) if isinstance(s, Rows) else s for s in sources)
        step = StepSpec(
            name="main",
            run=run,
            sources=tuple(described),
            zipped=zipped,
            env=dict(env),
            settings=settings,
        )
        self.settings = settings
        self._spec = BatchSpec(
            name=name, steps=(step,), context=current_context(), project=project, key=key
        )
        (self.items,) = check_batch(self._spec)
        self._command = Command(run, self.items.names, env)
        for table in self._tables.values():
            self._check_table(table)
        next(self.jobs())  # A range's values are all alike, so one job shows any misuse of them.

    def _check_table(self, table: Rows) -> None:
        for column, name in enumerate(table.columns):
            fields = [field for field in self._command.fields if field.name == name]
            numeric = [field for field in fields if field.format or field.arithmetic]
            for at, row in enumerate(table.rows if fields else ()):
                try:
                    check_value(row[column], "the value")
                    for field in numeric:
                        field.text({name: row[column]})
                except BadInput as error:
                    raise type(error)(f"{table.place(at, column)}: {error}") from None

    def warnings(self) -> Iterator[str]:
        used = {field.name for field in self._command.fields}
        for table in self._tables.values():
            if used.isdisjoint(table.columns):
                names = ", ".join(f"{{{name}}}" for name in table.columns)
                yield f"the command uses none of {names}, so its jobs do not differ by them."
            for column in (at for at, name in enumerate(table.columns) if name in used):
                if empty := [at for at, row in enumerate(table.rows) if not row[column].strip()]:
                    others = f", as are {len(empty) - 1:,} more" if len(empty) > 1 else ""
                    yield f"{table.place(empty[0], column)} is empty{others}."
            if table.unit == "row" and (unknown := self._command.unknown_names):
                yield (
                    f"{table.origin} has no column {quoted(min(unknown))}, "
                    f"so {{{min(unknown)}}} stays as it is written."
                )
        spans = used >= {"first", "last"} and used.isdisjoint(("step", "range"))
        if spans and self.items.has_strided_chunks():
            yield "the range has steps, so {first} to {last} covers more than a chunk: add {step}."

    def jobs(self) -> Iterator[tuple[int, dict[str, str], str]]:
        """Give each job's number, its values, and its command as a person would type it."""
        items, settings = self.items, self.settings
        for position in range(items.total):
            values = items.values(position, lambda source, row: self._tables[source].rows[row])
            named = self._command.bind(values, settings.millicpus, settings.memory_bytes or 0)
            by_name = dict(zip(items.names, values, strict=True))
            yield items.number(position), by_name, self._command.shown(named)

    def encoded(self) -> list[bytes]:
        lines = [codec.encode(self._spec) + b"\n"]
        for source, table in self._tables.items():
            for start in range(0, len(table.rows), ROWS_PER_PAGE):
                page = Page(0, source, table.rows[start : start + ROWS_PER_PAGE])
                lines.append(codec.encode(page) + b"\n")
        if (size := sum(map(len, lines))) > limits.MAX_SUBMISSION_BYTES:
            limit = format_bytes(limits.MAX_SUBMISSION_BYTES)
            raise TooLarge(f"the submission is {format_bytes(size)}; the limit is {limit}.")
        return lines
