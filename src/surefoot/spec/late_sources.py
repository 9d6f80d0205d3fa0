"""Describe a source of items that earlier steps make, which makes its step a dynamic step.

A dynamic step starts with *placeholder* jobs. Each stands for the jobs that one combination of the
step's other sources will get from one part of the late source, such as one sample's directory. Each
has its own dependencies, and is expanded on its own. It then becomes the first of its jobs, and the
others are added at the end of the step.
"""

from collections.abc import Callable, Collection, Sequence
from typing import Annotated, NamedTuple

import msgspec
from msgspec import Meta

from surefoot.spec.edges import Need
from surefoot.spec.items import Items, RowReader, Source, names_of
from surefoot.spec.limits import MAX_WALKED_JOBS
from surefoot.spec.table_queries import TableQuery


class Pairing(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """A dependency on the job with the same item, which waits for a dynamic step's items."""

    producer: str
    is_previous: bool
    need: Need = Need.SUCCESS


class LateSource(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """A glob over the outputs of earlier steps, or a sheet or a list that one of them makes."""

    source: int
    """The index of the source. Its pages hold the `ItemScope` of each placeholder."""
    pattern: str
    producers: tuple[str, ...]
    pairings: tuple[Pairing, ...] = ()
    is_expanded: bool = False
    """Release 0.1 expanded a step all at once, and stored the items as the source's rows."""
    placeholders: Annotated[int, Meta(ge=0, le=MAX_WALKED_JOBS)] = 0
    """Release 0.1 stored none. Its steps have one placeholder, which stands for every job."""
    table: TableQuery | None = None
    """How to read the items, unless the source is a glob."""
    may_read_outside: bool = False
    """An item may name a URL or a file of the user's, which only a node can then look up."""


class ItemScope(NamedTuple):
    """The items that one placeholder stands for."""

    outer: int | None
    """The combination of the step's other sources, or None for all of them."""
    pattern: str
    """The glob, or the path of the sheet or the list, with the other sources' values filled in."""
    within: str
    """A narrower pattern that the matches of a glob must match too."""

    def as_row(self) -> list[str]:
        return ["" if self.outer is None else str(self.outer), self.pattern, self.within]

    @classmethod
    def of_row(cls, row: Sequence[str]) -> "ItemScope":
        return cls(int(row[0]) if row[0] else None, row[1], row[2])


class LateItem(NamedTuple):
    """The item of one job of a dynamic step."""

    outer: int
    values: list[str]
    """The values from the late source."""


def outer_items(sources: Sequence[Source], late: int, zipped: bool) -> Items:
    return Items([source for at, source in enumerate(sources) if at != late], zipped)


class LateItems(Items):
    """The items of a dynamic step, some of whose jobs may still be placeholders."""

    def __init__(
        self,
        sources: Sequence[Source],
        zipped: bool,
        late: LateSource,
        read_row: RowReader,
        item_at: Callable[[int], LateItem | None] = lambda _: None,
        count: Callable[[], int] = lambda: 0,
    ) -> None:
        """`item_at` and `count` tell what has been expanded so far."""
        super().__init__(sources)
        self.late = late
        self.outer = outer_items(sources, late.source, zipped)
        self.late_names = names_of([sources[late.source]])
        self.placeholders = range(late.placeholders or 1)
        self._read_row = read_row
        self._item_at = item_at
        self._count = count

    @property
    def total(self) -> int:
        return max(len(self.placeholders), self._count())

    def scope(self, placeholder: int) -> ItemScope:
        if not self.late.placeholders:
            return ItemScope(None, self.late.pattern, self.late.pattern)
        return ItemScope.of_row(self._read_row(self.late.source, placeholder))

    def unknown_names(self, position: int) -> Collection[str]:
        if self._item_at(position):
            return ()
        return self.names if self.scope(position).outer is None else self.late_names

    def index(self, position: int, source: int) -> int:
        if source == self.late.source:
            return 0
        item = self._item_at(position) or self.scope(position)
        return self.outer.index(item.outer or 0, source - (source > self.late.source))

    def values(self, position: int, read_row: RowReader) -> list[str]:
        item = self._item_at(position)
        late_values = item.values if item else [""] * len(self.late_names)
        return super().values(
            position, lambda at, row: late_values if at == self.late.source else read_row(at, row)
        )
