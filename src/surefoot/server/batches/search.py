"""Find one page of the batches that match a search, best match first and then newest first."""

from collections.abc import Iterator
from itertools import islice, product
from typing import NamedTuple

from surefoot.core.search import Match, folded, possible_address
from surefoot.errors import BadInput, NotFound
from surefoot.ledger.addresses import Scope, resolve
from surefoot.ledger.reader import LedgerReader
from surefoot.ledger.tables.search import BatchFilter
from surefoot.protocol.addresses import parse_address
from surefoot.protocol.overviews import SearchQuery
from surefoot.server.auth.permissions import Permissions

_BATCHES_PER_PAGE = 25
# `before` holds both how well the previous page's last batch matched, and that batch's number. It
# stays one number, so that a client that only passes it back needs to know nothing about ranks.
_NUMBERS_PER_RANK = 10**12


class Hit(NamedTuple):
    """A batch that was found. `match` is None unless it was found by its text."""

    batch: int
    match: Match | None = None


class Addressed(NamedTuple):
    """What the searched text means as an address: some jobs, nothing, or a likely mistake."""

    scope: Scope | None = None
    batch: int | None = None
    """This is also set if the batch exists, but lacks the step or the job."""
    problem: str | None = None


def addressed_by(typed: str, ledger: LedgerReader, permissions: Permissions) -> Addressed:
    text, batch = possible_address(typed), None
    try:
        address = parse_address(text)
    except BadInput:
        return Addressed()
    try:
        batch = permissions.batch(address.batch).id
        return Addressed(resolve(ledger, permissions.numbered(text)), batch)
    except (BadInput, NotFound) as error:
        # A bare number or `last` may just as well be a word of a name.
        is_surely_an_address = address.step is not None or text != typed.strip()
        return Addressed(None, batch, str(error).strip() if is_surely_an_address else None)


def filter_of(query: SearchQuery, permissions: Permissions) -> BatchFilter:
    projects = None if permissions.sees_all else permissions.projects
    if query.project:
        projects = [query.project] if permissions.sees(query.project) else []
    return BatchFilter(projects, query.owner, query.state)


def find_page(
    query: SearchQuery, wanted: BatchFilter, addressed: int | None, ledger: LedgerReader
) -> tuple[list[Hit], int | None]:
    """Return the batches of one page, and the value of `before` for the next page."""
    hits = list(islice(_hits(query, wanted, addressed, ledger), _BATCHES_PER_PAGE + 1))
    if len(hits) <= _BATCHES_PER_PAGE:
        return hits, None
    last = hits[_BATCHES_PER_PAGE - 1]
    return hits[:_BATCHES_PER_PAGE], (last.match or 0) * _NUMBERS_PER_RANK + last.batch


def _hits(
    query: SearchQuery, wanted: BatchFilter, addressed: int | None, ledger: LedgerReader
) -> Iterator[Hit]:
    rank, before = divmod(query.before, _NUMBERS_PER_RANK)
    older, everything = range(before or _NUMBERS_PER_RANK), range(_NUMBERS_PER_RANK)
    if not (phrase := folded(query.text)):
        yield from map(Hit, ledger.search.batches(wanted, older))
        return
    if addressed is not None and not rank and addressed in older:
        yield from map(Hit, ledger.search.batches(wanted, range(addressed, addressed + 1)))
    ranges = ledger.search.ranges_to_search(wanted, everything, phrase)
    for how, among in product((each for each in Match if each >= rank), ranges):
        if rank in (0, how):
            among = range(among.start, min(among.stop, older.stop))
        for batch in ledger.search.matching(wanted, among, phrase, how):
            if batch != addressed:
                yield Hit(batch, how)
