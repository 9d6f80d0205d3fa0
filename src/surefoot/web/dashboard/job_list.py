"""The page that lists the jobs at an address, with a column for each value that they returned."""

import asyncio

import msgspec
from starlette.responses import Response

from surefoot.client.job_columns import JobOrder
from surefoot.errors import BadInput
from surefoot.protocol import codec
from surefoot.protocol.views import JobPage, Status
from surefoot.server.http.cursors import parse_cursor
from surefoot.server.http.internal_client import InternalClient, Refused
from surefoot.spec.limits import MAX_JOBS_SORTED_ON_A_PAGE
from surefoot.web.dashboard.frames import image_steps
from surefoot.web.dashboard.request_context import (
    LIVE_REFRESH_SECONDS,
    SLOW_REFRESH_SECONDS,
    RequestContext,
)

_JOBS_PER_PAGE = 100
_RETURNS_SHOWN = 6


class _JobFilters(msgspec.Struct):
    state: str = ""
    where: str = ""
    sort: str = ""
    cursor: str = ""


async def _read(
    api: InternalClient, address: str, filters: _JobFilters, cursor: str, enough: int
) -> JobPage:
    """Read jobs from `cursor` on, until there are enough or there are no more."""
    query = {"state": filters.state, "where": codec.encode(filters.where.split()).decode()}
    page = JobPage([], cursor)
    # One reply never goes past the end of a step, so filling a page may take several.
    while page.cursor is not None and len(page.jobs) < enough:
        more = await api.get(f"jobs/{address}", JobPage, cursor=page.cursor, **query)
        page = JobPage(page.jobs + more.jobs, more.cursor)
        await asyncio.sleep(0)  # The call above never waits, so let the server do its other work.
    return page


async def _sorted(api: InternalClient, address: str, filters: _JobFilters) -> JobPage:
    """Return one page of the sorted jobs. Its cursor counts the jobs on the pages before it."""
    order = JobOrder([filters.sort])
    (start,) = parse_cursor(filters.cursor, 1)
    found = (await _read(api, address, filters, "", MAX_JOBS_SORTED_ON_A_PAGE + 1)).jobs
    if len(found) > MAX_JOBS_SORTED_ON_A_PAGE:
        raise BadInput(
            f"this page sorts at most {MAX_JOBS_SORTED_ON_A_PAGE:,} jobs. Filter the list, or "
            f"run: surefoot jobs {address} --sort {filters.sort}"
        )
    for job in found:
        order.add(job)
    order.check()
    stop = start + _JOBS_PER_PAGE
    shown = [found[index] for index in order.indexes()[start:stop]]
    return JobPage(shown, str(stop) if stop < len(found) else None)


def _returned_names(page: JobPage, sort: str) -> list[str]:
    names = dict.fromkeys(name for job in page.jobs for name in job.returns)
    shown = list(names)[:_RETURNS_SHOWN]
    sorted_by = sort.removeprefix("-").removeprefix("returns.")
    return [*shown, sorted_by] if sorted_by in names.keys() - shown else shown


async def jobs(context: RequestContext) -> Response:
    api, filters = context.api, context.query(_JobFilters)
    status = await api.get(f"status/{context.path_param('address')}", Status)
    page, problem, cannot_sort = JobPage([], None), None, None
    try:
        if filters.sort:
            page = await _sorted(api, status.address, filters)
        else:
            page = await _read(api, status.address, filters, filters.cursor, _JOBS_PER_PAGE)
    except Refused as refusal:
        if refusal.status not in (400, 404):
            raise
        problem = str(refusal)
    except BadInput as error:
        cannot_sort = str(error)
    return context.page(
        "jobs",
        LIVE_REFRESH_SECONDS if status.is_live else SLOW_REFRESH_SECONDS,
        status=status,
        has_images=bool(await image_steps(context, status)),
        page=page,
        filters=filters,
        problem=problem,
        cannot_sort=cannot_sort,
        returned_names=_returned_names(page, filters.sort),
    )
