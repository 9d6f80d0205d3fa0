"""The route that lets a page link only to what exists, and to what its reader may see."""

from functools import partial

from starlette.requests import Request
from starlette.responses import Response

from surefoot.errors import BadInput, NotFound
from surefoot.ledger.addresses import resolve
from surefoot.protocol.mentions import MOST_MENTIONS, MentionQuery
from surefoot.server.auth.permissions import Permissions, permissions_of
from surefoot.server.http.bodies import as_json, query_of
from surefoot.server.http.endpoint import Endpoint
from surefoot.server.read_view import ReadView


def mentions_endpoint(view: ReadView) -> Endpoint:
    return Endpoint(
        "GET /v1/mentions",
        partial(_visible, view),
        "List those of the given addresses, nodes, pools, projects and users that you can see.",
        list[str],
        MentionQuery,
    )


async def _visible(view: ReadView, request: Request) -> Response:
    names = query_of(request, MentionQuery).names.split()
    if len(names) > MOST_MENTIONS:
        raise BadInput(f"names has {len(names):,} words, and the limit is {MOST_MENTIONS}.")
    permissions = permissions_of(request, view.ledger)
    return as_json([each for each in names if _is_visible(view, permissions, each)])


def _is_visible(view: ReadView, permissions: Permissions, mention: str) -> bool:
    kind, _, name = mention.partition(":")
    ledger = view.ledger
    match kind:
        case "address":
            try:
                resolve(ledger, permissions.numbered(name))
            except (BadInput, NotFound):
                return False
            return True
        case "node":
            return ledger.nodes.find(name) is not None
        case "pool":
            return name in view.state.pools and not view.state.pools[name].is_gone
        case "project":
            return permissions.sees(name) and (
                name in permissions.projects
                or ledger.projects.is_set_up(name)
                or bool(ledger.batches.recent(1, name))
            )
        case "user":
            batch = ledger.batches.last_of(name)
            return batch is not None and permissions.sees(batch.project)
    return False
