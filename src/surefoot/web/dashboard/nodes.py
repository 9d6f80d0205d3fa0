"""The pages about nodes and pools."""

import msgspec
from starlette.responses import Response

from surefoot.protocol.pools import PlanView, PoolView
from surefoot.protocol.views import NodeEvent, NodeView, Why
from surefoot.web.dashboard.request_context import LIVE_SECONDS, RequestContext

_NODES_LISTED, _EVENTS_LISTED = 300, 200


class _Filters(msgspec.Struct):
    ended: bool = False
    text: str = ""


def _troubled_first(nodes: list[NodeView]) -> list[NodeView]:
    def rank(node: NodeView) -> tuple[bool, float, bool, str]:
        return bool(node.ended_at), -(node.ended_at or 0), node.state == "ready", node.id

    return sorted(nodes, key=rank)


async def nodes(visit: RequestContext) -> Response:
    filters = visit.query(_Filters)
    found = await visit.api.get("nodes", list[NodeView], all=filters.ended)
    found = [n for n in found if filters.text.lower() in f"{n.id} {n.pool} {n.state}".lower()]
    return visit.page(
        "nodes",
        LIVE_SECONDS,
        nodes=_troubled_first(found),
        most=_NODES_LISTED,
        pools=await visit.api.get("pools", list[PoolView]),
        plans={each.pool: each for each in await visit.api.get("plans", list[PlanView])},
        filters=filters,
    )


async def node(visit: RequestContext) -> Response:
    path = f"nodes/{visit.part('node')}"
    view = await visit.api.get(path, NodeView)
    return visit.page(
        "node",
        LIVE_SECONDS,
        node=view,
        why=await visit.api.get(f"{path}/why", Why),
        events=(await visit.api.get(f"{path}/history", list[NodeEvent]))[-_EVENTS_LISTED:],
        has_pool=view.pool in (p.name for p in await visit.api.get("pools", list[PoolView])),
    )


async def pool(visit: RequestContext) -> Response:
    path = f"pools/{visit.part('pool')}"
    view, plans = await visit.api.get(path, PoolView), await visit.api.get("plans", list[PlanView])
    found = await visit.api.get("nodes", list[NodeView], all=True)
    return visit.page(
        "pool",
        LIVE_SECONDS,
        pool=view,
        why=await visit.api.get(f"{path}/why", Why),
        plan=next((each for each in plans if each.pool == view.name), None),
        nodes=_troubled_first([each for each in found if each.pool == view.name]),
        most=_NODES_LISTED,
    )
