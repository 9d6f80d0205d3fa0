"""Show a long list a page at a time. A parameter of the query says where the page starts."""

from collections.abc import Sequence
from typing import Generic, NamedTuple, TypeVar

from surefoot.web.dashboard.request_context import RequestContext

T = TypeVar("T")
_MOST_DIGITS = 15


class ListPage(NamedTuple, Generic[T]):
    """Consecutive entries of a list, with the links to the other pages that exist."""

    entries: Sequence[T]
    start: int
    total: int
    first: str | None
    previous: str | None
    next: str | None

    @property
    def stop(self) -> int:
        return self.start + len(self.entries)

    @property
    def is_whole_list(self) -> bool:
        return len(self.entries) == self.total


def position_in(text: str) -> int | None:
    """Read a position from a query. Return None if the text is not a position."""
    return int(text) if text.isdecimal() and len(text) <= _MOST_DIGITS else None


def page_of(
    context: RequestContext,
    entries: Sequence[T],
    parameter: str,
    size: int,
    follows_end: bool = False,
) -> ListPage[T]:
    """Cut one page out of a whole list.

    If the query has no position, return the first page, or the latest entries if `follows_end`.
    """
    start, total = position_in(context.request.query_params.get(parameter, "")), len(entries)
    if start is None or start >= total:
        start = max(0, total - size) if follows_end else 0
    page = page_at(context, entries[start : start + size], start, total, parameter, size)
    if follows_end and page.next and page.stop + size >= total:
        return page._replace(next=context.link(**{parameter: None}))
    return page


def page_at(
    context: RequestContext, entries: Sequence[T], start: int, total: int, parameter: str, size: int
) -> ListPage[T]:
    """Make a page of `entries`, which are the part of a list that begins at `start`."""

    def link(position: int) -> str:
        return context.link(**{parameter: position})

    return ListPage(
        entries,
        start,
        total,
        first=link(0) if start > size else None,
        previous=link(max(0, start - size)) if start else None,
        next=link(start + size) if start + size < total else None,
    )
