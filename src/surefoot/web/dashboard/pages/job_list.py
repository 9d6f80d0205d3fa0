"""The page that lists the jobs at an address."""

from starlette.responses import Response

from surefoot.errors import BadInput
from surefoot.protocol.job_tables import RETURNS, JobTable
from surefoot.protocol.views import Status
from surefoot.server.http.internal_client import Refused
from surefoot.web.dashboard.pages.frames import has_images
from surefoot.web.dashboard.pages.job_tables import (
    Column,
    JobFilters,
    Listing,
    failed_listing,
    table_refresh_seconds,
)
from surefoot.web.dashboard.request_context import RequestContext

_RETURNS_SHOWN = 6


async def jobs(context: RequestContext) -> Response:
    api, filters = context.api, context.query(JobFilters)
    address = context.path_param("address")
    status = await api.get(f"status/{address}", Status, causes=bool(filters.cause))
    try:
        query = filters.for_api() | {"sort": filters.sort, "start": filters.start}
        table = await api.get(f"table/{status.address}", JobTable, **query)
        listing = Listing(table, filters.start)
    except (Refused, BadInput) as error:
        listing = failed_listing(error)
    names = listing.table.return_names
    shown = names[:_RETURNS_SHOWN]
    shown += [name for name in names[_RETURNS_SHOWN:] if RETURNS + name == filters.sort.lstrip("-")]
    refresh = table_refresh_seconds(status, listing.table.total if filters.sort else 0)
    return context.page(
        "jobs",
        refresh,
        status=status,
        has_images=await has_images(context, status),
        listing=listing,
        filters=filters,
        return_columns=[Column(RETURNS, name) for name in shown],
    )
