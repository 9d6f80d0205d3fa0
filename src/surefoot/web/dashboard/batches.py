"""The pages that list batches, show one, and list its jobs."""

import msgspec
from msgspec.structs import asdict
from starlette.responses import Response

from surefoot.protocol import codec
from surefoot.protocol.addresses import parse_address
from surefoot.protocol.overviews import Found, Overview, OverviewQuery, SearchQuery
from surefoot.protocol.views import JobPage, Status, Why
from surefoot.server.http.internal_client import Refused
from surefoot.web.dashboard.jobs import job
from surefoot.web.dashboard.request_context import (
    LIVE_REFRESH_SECONDS,
    SLOW_REFRESH_SECONDS,
    RequestContext,
)


class _JobFilters(msgspec.Struct):
    state: str = ""
    where: str = ""
    cursor: str = ""


async def search(context: RequestContext) -> Response:
    query = context.query(SearchQuery)
    found = await context.api.get("search", Found, **asdict(query))
    return context.page(
        "batches",
        LIVE_REFRESH_SECONDS,
        found=found,
        query=query,
        is_filtered=query != SearchQuery(),
    )


async def address(context: RequestContext) -> Response:
    if parse_address(text := context.path_param("address")).job is not None:
        return await job(context)
    query = context.query(OverviewQuery)
    overview = await context.api.get(f"overview/{text}", Overview, **asdict(query))
    status = overview.summary.status
    is_idle = status.is_live and not status.counts.running and not status.obstacles
    return context.page(
        "batch",
        LIVE_REFRESH_SECONDS if status.is_live else SLOW_REFRESH_SECONDS,
        overview=overview,
        why=await context.api.get(f"why/{status.address}", Why) if is_idle else None,
        is_zoomed=query != OverviewQuery(),
    )


async def jobs(context: RequestContext) -> Response:
    filters = context.query(_JobFilters)
    status = await context.api.get(f"status/{context.path_param('address')}", Status)
    query = {"state": filters.state, "where": codec.encode(filters.where.split()).decode()}
    page, problem = JobPage([], filters.cursor), None
    try:
        # One reply never goes past the end of a step, so filling a page may take several.
        while page.cursor is not None and len(page.jobs) < 100:
            more = await context.api.get(
                f"jobs/{status.address}", JobPage, cursor=page.cursor, **query
            )
            page = JobPage(page.jobs + more.jobs, more.cursor)
    except Refused as refusal:
        if refusal.status not in (400, 404):
            raise
        page, problem = JobPage([], None), str(refusal)
    refresh = LIVE_REFRESH_SECONDS if status.is_live else SLOW_REFRESH_SECONDS
    return context.page("jobs", refresh, status=status, page=page, filters=filters, problem=problem)
