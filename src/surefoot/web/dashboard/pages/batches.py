"""The pages that list batches and show one."""

from msgspec.structs import asdict
from starlette.responses import Response

from surefoot.core.jobs.useful_actions import actions_for_any
from surefoot.protocol.addresses import parse_address
from surefoot.protocol.overviews import Found, Overview, OverviewQuery, SearchQuery
from surefoot.protocol.results import Results
from surefoot.protocol.states import BatchState
from surefoot.protocol.views import Why
from surefoot.web.dashboard.pages.forms import form_run
from surefoot.web.dashboard.pages.frames import has_images
from surefoot.web.dashboard.pages.jobs import job
from surefoot.web.dashboard.request_context import (
    LIVE_REFRESH_SECONDS,
    RequestContext,
    refresh_seconds,
)

# More would push the progress and the failures off the first screen.
_RESULTS_SHOWN = 3


async def search(context: RequestContext) -> Response:
    query = context.query(SearchQuery)
    found = await context.api.get("search", Found, **asdict(query))
    return context.page(
        "batches",
        LIVE_REFRESH_SECONDS,
        found=found,
        query=query,
        is_filtered=query != SearchQuery(),
        actions=actions_for_any(found.actions.values()),
    )


async def address(context: RequestContext) -> Response:
    if parse_address(text := context.path_param("address")).job is not None:
        return await job(context)
    query = context.query(OverviewQuery)
    overview = await context.api.get(f"overview/{text}", Overview, **asdict(query))
    status = overview.summary.status
    is_idle = status.is_live and not status.counts.running and not status.obstacles
    needs_why = is_idle or status.state in (BatchState.PAUSED, BatchState.CANCELLING)
    return context.page(
        "batch",
        refresh_seconds(status.is_live),
        overview=overview,
        results=await context.api.get(f"results/{status.address}", Results, limit=_RESULTS_SHOWN),
        form_run=await form_run(context, status.address),
        has_images=await has_images(context, status),
        why=await context.api.get(f"why/{status.address}", Why) if needs_why else None,
        is_zoomed=query != OverviewQuery(),
    )
