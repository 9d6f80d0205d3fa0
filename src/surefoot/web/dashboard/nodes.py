"""The pages about nodes and pools."""

import msgspec
from starlette.responses import Response

from surefoot.protocol.pools import PlanView, PoolView
from surefoot.protocol.views import NodeEvent, NodeView, Why
from surefoot.web.dashboard.request_context import LIVE_REFRESH_SECONDS, RequestContext

_NODES_LISTED, _EVENTS_LISTED = 300, 200


class _NodeFilters(msgspec.Struct):
    ended: bool = False
    text: str = ""


def _problems_first(nodes: list[NodeView]) -> list[NodeView]:
    def rank(node: NodeView) -> tuple[bool, float, bool, str]:
        return bool(node.ended_at), -(node.ended_at or 0), node.state == "ready", node.id

    return sorted(nodes, key=rank)


async def nodes(context: RequestContext) -> Response:
    filters = context.query(_NodeFilters)
    found = await context.api.get("nodes", list[NodeView], all=filters.ended)
    found = [n for n in found if filters.text.lower() in f"{n.id} {n.pool} {n.state}".lower()]
    return context.page(
        "nodes",
        LIVE_REFRESH_SECONDS,
        nodes=_problems_first(found),
        most=_NODES_LISTED,
        pools=await context.api.get("pools", list[PoolView]),
        plans={each.pool: each for each in await context.api.get("plans", list[PlanView])},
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
        events=(await context.api.get(f"{path}/history", list[NodeEvent]))[-_EVENTS_LISTED:],
        has_pool=view.pool in (p.name for p in await context.api.get("pools", list[PoolView])),
    )


async def pool(context: RequestContext) -> Response:
    path = f"pools/{context.path_param('pool')}"
    view, plans = (
        await context.api.get(path, PoolView),
        await context.api.get("plans", list[PlanView]),
    )
    found = await context.api.get("nodes", list[NodeView], all=True)
    return context.page(
        "pool",
        LIVE_REFRESH_SECONDS,
        pool=view,
        why=await context.api.get(f"{path}/why", Why),
        plan=next((each for each in plans if each.pool == view.name), None),
        nodes=_problems_first([each for each in found if each.pool == view.name]),
        most=_NODES_LISTED,
    )
