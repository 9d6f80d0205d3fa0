"""Show a long list, which the API gave whole, a page at a time."""

from collections.abc import Sequence
from typing import NamedTuple

from surefoot.web.dashboard.request_context import RequestContext


class ListPage(NamedTuple):
    """Consecutive entries of a list, with links to the entries before and after them."""

    entries: Sequence[object]
    start: int
    total: int
    earlier: str | None
    later: str | None


def page_of(
    context: RequestContext,
    entries: Sequence[object],
    parameter: str,
    size: int,
    follows_end: bool = False,
) -> ListPage:
    """Return the page that starts at the index in the query's `parameter`.

    With no index, return the first page, or the latest entries if `follows_end`.
    """
    asked, total = context.request.query_params.get(parameter, ""), len(entries)
    start = max(0, total - size) if follows_end else 0
    if asked.isdecimal() and len(asked) < 16 and int(asked) < total:
        start = int(asked)
    earlier = later = None
    if start:
        earlier = context.link(**{parameter: max(0, start - size)})
    if start + size < total:
        is_at_end = follows_end and start + 2 * size >= total
        later = context.link(**{parameter: None if is_at_end else start + size})
    return ListPage(entries[start : start + size], start, total, earlier, later)
