"""Turn a request's selectors into a `Selector`, and say why they match nothing."""

from collections.abc import Collection
from math import inf

from starlette.requests import Request

from surefoot.errors import BadInput, NotFound
from surefoot.ledger.addresses import resolve
from surefoot.ledger.reader import LedgerReader
from surefoot.ledger.selection import Selector
from surefoot.protocol.addresses import parse_where
from surefoot.protocol.causes import parse_cause
from surefoot.protocol.selection import SelectionQuery
from surefoot.protocol.states import JobState
from surefoot.server.auth.permissions import Permissions
from surefoot.server.http.bodies import where_of
from surefoot.spec.text import printable, quoted, suggestion


def selector_of(
    request: Request, query: SelectionQuery, ledger: LedgerReader, permissions: Permissions
) -> Selector:
    """Read every selector but the states, whose meaning depends on the command."""
    for condition in (where := where_of(request)):
        parse_where(condition)
    since = -inf if query.since is None else query.since
    before = inf if query.before is None else query.before
    if since >= before:
        raise BadInput("no time is both later than --since and earlier than --older-than.")
    given = [] if query.addresses is None else query.addresses.split(",")
    addresses = [permissions.numbered(address) for address in given]
    for address in addresses:
        resolve(ledger, address)
    return Selector(
        allows_project=permissions.sees,
        addresses=addresses,
        where=where,
        user=query.user,
        project=query.project,
        name=query.name,
        nodes=None if query.node is None else nodes_named(ledger, query.node),
        cause=None if query.cause is None else parse_cause(query.cause),
        since=since,
        before=before,
    )


def nodes_named(ledger: LedgerReader, id_or_name: str) -> set[str]:
    # PostgreSQL refuses some control characters, and no node's name has any.
    if printable(id_or_name) == id_or_name and (ids := ledger.selection.node_ids(id_or_name)):
        return set(ids)
    hint = suggestion(id_or_name, ledger.selection.node_names())
    raise NotFound(f"there is no node {quoted(id_or_name)}. {hint}".rstrip())


def states_of(query: SelectionQuery, allowed: Collection[str], command: str) -> list[str]:
    states = [] if query.state is None else [*dict.fromkeys(query.state.split(","))]
    for state in states:
        if state not in allowed:
            raise BadInput(
                f"{command} cannot select the state {quoted(state)}. It takes {', '.join(allowed)}."
            )
    return states


def refuse_cause(query: SelectionQuery, command: str) -> None:
    if query.cause is not None:
        raise BadInput(f"{command} cannot select a cause. Only jobs and retry can.")


def job_states_of(
    query: SelectionQuery, allowed: Collection[JobState], command: str
) -> list[JobState]:
    return [JobState(state) for state in states_of(query, allowed, command)]


def check_names_exist(ledger: LedgerReader, selector: Selector, permissions: Permissions) -> None:
    """Raise `NotFound` if a selector that matched nothing has a mistyped project, user or value.

    The suggestions name nothing that the caller may not see.
    """
    if selector.user is not None or selector.project is not None:
        projects, users = _known_names(ledger, permissions)
        if selector.project is not None and selector.project not in projects:
            raise _unknown("project", selector.project, projects, permissions)
        if selector.user is not None and selector.user not in users:
            raise _unknown("user", selector.user, users, permissions)
    if len(selector.addresses) == 1:
        resolve(ledger, selector.addresses[0], selector.where)


def _known_names(ledger: LedgerReader, permissions: Permissions) -> tuple[set[str], set[str]]:
    sees = permissions.sees
    submitters = [row for row in ledger.selection.submitters() if sees(row.project)]
    set_up = [row.name for row in ledger.projects.all() if sees(row.name)]
    projects = {*permissions.projects, *set_up, *(row.project for row in submitters)}
    users = {permissions.user, *(row.name for row in submitters)}
    users |= {member.name for project in set_up for member in ledger.projects.members(project)}
    if permissions.sees_all:
        users |= {token.owner for token in ledger.tokens.all() if token.owner}
    return projects, users


def _unknown(kind: str, name: str, known: set[str], permissions: Permissions) -> NotFound:
    place = "" if permissions.sees_all else " that you may see"
    return NotFound(f"there is no {kind} {quoted(name)}{place}. {suggestion(name, sorted(known))}")
