"""Describe how a step's items are read from a sheet or a list.

The client reads the user's files. The server reads a file that a step has made.
"""

from collections.abc import Callable, Collection, Sequence

import msgspec

from surefoot.spec import sources
from surefoot.spec.formulas import Formula
from surefoot.spec.sheets.options import parse_options
from surefoot.spec.sources import Rows


class SheetQuery(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """The rows that are wanted from one sheet. They are filtered first, and then grouped."""

    path: str | None = None
    """None means the step's own sheet."""
    options: dict[str, str] = {}
    where: Formula | None = None
    by: tuple[str, ...] = ()


class Join(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """The other rows from which each row of a step's sheet takes one."""

    rows: SheetQuery
    on: dict[str, str]
    """For each column of the step's sheet, the other rows' column that must have its value."""
    optional: bool = False


class TableQuery(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """Everything that turns a sheet or a list of lines into a step's items."""

    sheet: SheetQuery | None = None
    """None for a list of lines."""
    null: bool = False
    joins: dict[str, Join] = {}
    wanted: tuple[str, ...] = ()
    """The names that the step uses. A joined column has its join's name and a dot before it."""
    as_lists: tuple[str, ...] = ()
    """The names that the step uses as lists."""

    def may_be_list(self, name: str) -> bool:
        """Say whether a column is one of grouped rows, other than what they are grouped by."""
        join, _, column = name.rpartition(".")
        query = self.joins[join].rows if join in self.joins else self.sheet
        return bool(query and query.by and column not in query.by)

    def read(
        self,
        own: str | Rows,
        texts: Sequence[str] = (),
        read: Callable[[str], bytes] = sources.read_file,
    ) -> Rows:
        """Return the items. `own` is the path of the step's file, or rows from the workflow."""
        if self.sheet is None:
            assert isinstance(own, str)
            return sources.read_lines(own, self.null, read)
        from surefoot.spec.sheets import relations  # Most commands read no sheet.
        from surefoot.spec.sheets.reader import read_sheet

        def selected(query: SheetQuery, prefix: str, keys: Collection[str]) -> Rows:
            wanted = {*_after(prefix, self.wanted), *keys}
            source = query.path or own
            if isinstance(source, str):
                names = {*wanted, *query.by, *(query.where.other_names if query.where else ())}
                options, used_in = parse_options(query.options), () if prefix else texts
                source = read_sheet(source, names, options, used_in, read)
            rows = relations.filtered(source, query.where) if query.where else source
            if not query.by:
                return rows
            return relations.grouped(rows, query.by, wanted, _after(prefix, self.as_lists))

        rows = selected(self.sheet, "", [key for join in self.joins.values() for key in join.on])
        for name, join in self.joins.items():
            other = selected(join.rows, f"{name}.", list(join.on.values()))
            wanted = _after(f"{name}.", self.wanted)
            rows = relations.joined(rows, name, other, join.on, wanted, join.optional)
        return rows


def _after(prefix: str, names: Sequence[str]) -> list[str]:
    """List the columns of one sheet among the names that a step uses."""
    rests = (name.removeprefix(prefix) for name in names if name.startswith(prefix))
    return [rest for rest in rests if "." not in rest]
