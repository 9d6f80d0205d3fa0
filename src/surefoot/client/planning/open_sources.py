"""Fill in the path of a glob, a sheet or a list that uses the values of a step's other sources."""

from collections.abc import Mapping

from surefoot.client.planning.steps import PlannedStep
from surefoot.errors import BadInput
from surefoot.spec import paths
from surefoot.spec.batch_checks import check_items_with_files
from surefoot.spec.items import Items, Range, Table
from surefoot.spec.placeholders import PlaceholderParser
from surefoot.spec.sources import Rows
from surefoot.spec.text import quoted
from surefoot.spec.workflow.model import Glob, TableFile

OpenSource = Glob | TableFile


class Paths:
    """The path or pattern of an open source, for each combination of the step's other sources."""

    def __init__(self, planned: PlannedStep, source: OpenSource) -> None:
        self.others = [each for each in planned.sources if isinstance(each, Range | Rows)]
        self.texts = [source.pattern if isinstance(source, Glob) else source.path]
        if source.template is not None:
            if planned.spec.zipped:
                raise BadInput("zip cannot pair a source that uses the other sources' values.")
            sources = [
                Table(each.columns, len(each.rows)) if isinstance(each, Rows) else each
                for each in self.others
            ]
            self.items = Items(sources)
            check_items_with_files(self.items.total)
            self.texts = self._filled(planned, source.template, isinstance(source, Glob))
        self.distinct = list(dict.fromkeys(self.texts))

    def _filled(self, planned: PlannedStep, template: str, is_pattern: bool) -> list[str]:
        params, names = planned.spec.params, self.items.names
        lists = [name for each in self.others if isinstance(each, Rows) for name in each.lists]
        parser = PlaceholderParser(names, tuple(params), (), (*lists, *planned.spec.lists))
        parts = parser.split(template)
        if parser.undefined_names:
            raise BadInput(parser.undefined_message(min(parser.undefined_names)))
        for field in (each for each in parts if not isinstance(each, str)):
            if field.is_list or field.name not in (*names, *params):
                raise BadInput(f"{quoted(template)} needs one value for {{{field.name}}}.")
        texts = []
        for position in range(self.items.total):
            named, pieces = params | dict(zip(names, self.values(position), strict=True)), []
            for part in parts:
                text = part if isinstance(part, str) else part.text(named)
                # A parameter may be a pattern, but an item's value means itself.
                is_exact = is_pattern and not isinstance(part, str) and part.name in names
                pieces.append(paths.escaped(text) if is_exact else text)
            texts.append(paths.normalize_source("".join(pieces)))
        return texts

    def values(self, position: int) -> list[str]:
        return self.items.values(position, lambda at, row: self._table(at).rows[row])

    def _table(self, at: int) -> Rows:
        table = self.others[at]
        assert isinstance(table, Rows)
        return table

    def sheet(self) -> int | None:
        """Return the index of the source whose rows a message should name."""
        tables = ((at, each) for at, each in enumerate(self.others) if isinstance(each, Rows))
        return next((at for at, each in tables if each.unit in ("row", "line")), None)

    def origin(self, text: str) -> str:
        if len(self.texts) == 1 or (at := self.sheet()) is None:
            return ""
        row = self.items.index(self.texts.index(text), at)
        return f" It comes from {self._table(at).row_place(row)}."


def merged_rows(planned: PlannedStep, texts: Paths, found: Mapping[str, Rows]) -> Rows:
    """Make one table of the other sources' items, each with the rows that its own path gave."""
    if texts.items.is_chunked:
        raise BadInput("a source that uses other sources' values cannot be combined with chunk.")
    first, used = next(iter(found.values())), {*planned.step.used_names}
    own = [n for n in first.columns if all(n in each.columns for each in found.values())]
    own = [name for name in own if name in used or name not in texts.items.names]
    rows, numbers, at = [], [], texts.sheet()
    for position, text in enumerate(texts.texts):
        if not (table := found.get(text)):
            continue
        columns = [table.columns.index(name) for name in own]
        for row in table.rows:
            rows.append([*texts.values(position), *(row[column] for column in columns)])
            numbers.append(position if at is None else texts.items.index(position, at))
    tables = [each for each in (*texts.others, *found.values()) if isinstance(each, Rows)]
    warnings = list(dict.fromkeys(line for each in tables for line in each.warnings))
    lists = tuple({name for each in tables for name in each.lists})
    merged = Rows((*texts.items.names, *own), rows, first.origin, first.unit, (), warnings, lists)
    if at is not None and isinstance(sheet := texts.others[at], Rows):
        merged.origin, merged.unit = sheet.origin, sheet.unit
        merged.numbers = [sheet.numbers[row] for row in numbers]
    else:
        merged.numbers = range(1, len(rows) + 1)
    return merged
