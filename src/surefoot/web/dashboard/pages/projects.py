"""The page that shows each project's share of the nodes, its spending, and what idle nodes cost."""

from collections import defaultdict
from collections.abc import Iterable
from datetime import UTC, datetime, timedelta
from typing import Annotated, NamedTuple

import msgspec
from msgspec import Meta
from starlette.responses import Response

from surefoot.protocol.projects import MemberRole, ProjectView
from surefoot.protocol.usage import Usage, UsageKind, UsageRow
from surefoot.protocol.views import NodeView
from surefoot.protocol.workflows import WorkflowView
from surefoot.spec.units import format_seconds
from surefoot.web import charts, formatting
from surefoot.web.dashboard.request_context import SLOW_REFRESH_SECONDS, RequestContext


class _UsagePeriod(msgspec.Struct):
    days: Annotated[int, Meta(ge=1, le=366)] = 30


def _cpu_time(milliseconds: int) -> str:
    hours = milliseconds / 3_600_000
    return f"{hours:,.0f}h" if hours >= 10 else format_seconds(milliseconds / 1000)


class _ProjectSection(NamedTuple):
    name: str
    view: ProjectView | None
    """None for a project that has only past usage."""
    people: dict[MemberRole, list[str]]
    workflows: list[WorkflowView]
    cpu_time: charts.DailyChart
    spend: charts.DailyChart


class _Costs(msgspec.Struct):
    """What nodes cost, in millionths, by what they were doing."""

    jobs: int = 0
    idle: int = 0
    never_started: int = 0

    @property
    def total(self) -> int:
        return self.jobs + self.idle + self.never_started


def _costs(rows: Iterable[UsageRow]) -> _Costs:
    costs = _Costs()
    for row in rows:
        if row.kind is UsageKind.IDLE:
            costs.idle += row.cost_millionths
        elif row.kind is UsageKind.NEVER_STARTED:
            costs.never_started += row.cost_millionths
        else:
            costs.jobs += row.cost_millionths
    return costs


def _grouped(rows: Iterable[UsageRow], field: str) -> defaultdict[str, list[UsageRow]]:
    groups = defaultdict(list)
    for row in rows:
        groups[getattr(row, field) or ""].append(row)
    return groups


def _costs_by(rows: Iterable[UsageRow], field: str) -> list[tuple[str, _Costs]]:
    found = ((name, _costs(group)) for name, group in sorted(_grouped(rows, field).items()))
    return [(name, costs) for name, costs in found if costs.total]


def _people(view: ProjectView | None) -> dict[MemberRole, list[str]]:
    people: dict[MemberRole, list[str]] = {"member": [], "viewer": []}
    if view:
        for name, role in sorted(view.members.items()):
            people[role].append(name)
    return people


async def projects(context: RequestContext) -> Response:
    api, days = context.api, context.query(_UsagePeriod).days
    first = datetime.now(UTC).date() - timedelta(days - 1)
    views = {view.name: view for view in await api.get("projects", list[ProjectView])}
    workflows = await api.get("workflows", list[WorkflowView])
    usage = await api.get("usage", Usage, by="project,day,pool", since=first.isoformat())
    rows = _grouped(usage.rows, "project")
    of_nodes = rows.pop("", [])
    used = {name: sum(row.cpu_milliseconds for row in each) for name, each in rows.items()}
    sections = [
        _ProjectSection(
            name,
            views.get(name),
            _people(views.get(name)),
            [each for each in workflows if each.project == name],
            charts.days(rows[name], first, days, "cpu_milliseconds", _cpu_time),
            charts.days(rows[name], first, days, "cost_millionths", formatting.money),
        )
        for name in sorted({*views, *rows})
    ]
    return context.page(
        "projects",
        SLOW_REFRESH_SECONDS,
        days=days,
        # Only admins and operators see all usage, which is needed to compute the shares.
        shares={name: n / sum(used.values()) for name, n in used.items() if n and context.sees_all},
        projects=sections,
        capacity=sum(node.capacity.millicpus for node in await api.get("nodes", list[NodeView])),
        costs=_costs(usage.rows),
        costs_by_pool=_costs_by(usage.rows, "pool"),
        costs_by_day=_costs_by(usage.rows, "day")[::-1],
        unused_cpu_time=charts.days(of_nodes, first, days, "cpu_milliseconds", _cpu_time),
        unused_cost=charts.days(of_nodes, first, days, "cost_millionths", formatting.money),
    )
