"""The pages about nodes and pools."""

import msgspec
from starlette.responses import Response

from surefoot.protocol.pools import PlanView, PoolView
from surefoot.protocol.projects import LimitView
from surefoot.protocol.views import NodeEvent, NodeView, Why
from surefoot.web.dashboard.list_pages import ListPage, page_of
from surefoot.web.dashboard.request_context import LIVE_REFRESH_SECONDS, RequestContext

_NODES_LISTED, _EVENTS_LISTED = 300, 200


class _NodeFilters(msgspec.Struct):
    ended: bool = False
    text: str = ""


def _page_of_nodes(context: RequestContext, nodes: list[NodeView]) -> ListPage[NodeView]:
    """List the live nodes first, and among them the nodes that are not ready."""

    def rank(node: NodeView) -> tuple[bool, float, bool, str]:
        return bool(node.ended_at), -(node.ended_at or 0), node.state == "ready", node.id

    return page_of(context, sorted(nodes, key=rank), "nodes", _NODES_LISTED)


async def _history(context: RequestContext, path: str) -> ListPage[NodeEvent]:
    events = await context.api.get(f"{path}/history", list[NodeEvent])
    return page_of(context, events, "history", _EVENTS_LISTED, follows_end=True)


async def nodes(context: RequestContext) -> Response:
    filters = context.query(_NodeFilters)
    found = await context.api.get("nodes", list[NodeView], all=filters.ended)
    found = [n for n in found if filters.text.lower() in f"{n.id} {n.pool} {n.state}".lower()]
    return context.page(
        "nodes",
        LIVE_REFRESH_SECONDS,
        nodes=_page_of_nodes(context, found),
        pools=await context.api.get("pools", list[PoolView]),
        plans={each.pool: each for each in await context.api.get("plans", list[PlanView])},
        limits=await context.api.get("limits", list[LimitView]),
        filters=filters,
    )


async def node(context: RequestContext) -> Response:
    path = f"nodes/{context.path_param('node')}"
    view = await context.api.get(path, NodeView)
    return context.page(
        "node",
        LIVE_REFRESH_SECONDS,
        node=view,
        why=await context.api.get(f"{path}/why", Why),
        history=await _history(context, path),
        has_pool=view.pool in (p.name for p in await context.api.get("pools", list[PoolView])),
    )


async def pool(context: RequestContext) -> Response:
    path = f"pools/{context.path_param('pool')}"
    view = await context.api.get(path, PoolView)
    plans = await context.api.get("plans", list[PlanView])
    found = await context.api.get("nodes", list[NodeView], all=True)
    return context.page(
        "pool",
        LIVE_REFRESH_SECONDS,
        pool=view,
        why=await context.api.get(f"{path}/why", Why),
        plan=next((each for each in plans if each.pool == view.name), None),
        nodes=_page_of_nodes(context, [n for n in found if n.pool == view.name]),
        history=await _history(context, path),
    )
