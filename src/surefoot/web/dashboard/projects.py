"""The page that shows each project's share of the nodes and what it has spent."""

from collections import defaultdict
from datetime import UTC, datetime, timedelta
from typing import Annotated

import msgspec
from msgspec import Meta
from starlette.responses import Response

from surefoot.protocol.projects import ProjectView
from surefoot.protocol.usage import Usage, UsageRow
from surefoot.protocol.views import NodeView
from surefoot.spec.units import format_seconds
from surefoot.web import charts, formatting
from surefoot.web.dashboard.request_context import SLOW_REFRESH_SECONDS, RequestContext


class _UsagePeriod(msgspec.Struct):
    days: Annotated[int, Meta(ge=1, le=366)] = 30


def _cpu_time(milliseconds: int) -> str:
    hours = milliseconds / 3_600_000
    return f"{hours:,.0f}h" if hours >= 10 else format_seconds(milliseconds / 1000)


async def projects(context: RequestContext) -> Response:
    days = context.query(_UsagePeriod).days
    first = datetime.now(UTC).date() - timedelta(days - 1)
    views = await context.api.get("projects", list[ProjectView])
    usage = await context.api.get("usage", Usage, by="project,day", since=first.isoformat())
    rows: defaultdict[str | None, list[UsageRow]] = defaultdict(list)
    for row in usage.rows:
        rows[row.project].append(row)
    used = {name: sum(row.cpu_milliseconds for row in each) for name, each in rows.items() if name}
    listed = {view.name: view for view in views}
    return context.page(
        "projects",
        SLOW_REFRESH_SECONDS,
        days=days,
        # Only admins and operators see all usage, which is needed to compute the shares.
        shares={name: n / sum(used.values()) for name, n in used.items() if n and context.sees_all},
        projects=[
            (
                name,
                listed.get(name),
                charts.days(rows[name], first, days, "cpu_milliseconds", _cpu_time),
                charts.days(rows[name], first, days, "cost_millionths", formatting.money),
            )
            for name in sorted({*listed, *filter(None, rows)})
        ],
        capacity=sum(n.capacity.millicpus for n in await context.api.get("nodes", list[NodeView])),
    )
