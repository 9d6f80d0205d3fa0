"""The pages about results: their list, the download of them all, and what made them."""

from msgspec.structs import asdict
from starlette.responses import Response

from surefoot.protocol.results import (
    ArchiveQuery,
    CrateQuery,
    InputsQuery,
    JobProvenance,
    Results,
    ResultsQuery,
)
from surefoot.protocol.views import Status
from surefoot.server.http.internal_client import Refused, Relayed
from surefoot.web.dashboard.pages.downloads import ZIP_HEADERS
from surefoot.web.dashboard.pages.frames import has_images
from surefoot.web.dashboard.request_context import RequestContext, refresh_seconds


async def listing(context: RequestContext) -> Response:
    api, query = context.api, context.query(ResultsQuery)
    status = await api.get(f"status/{context.path_param('address')}", Status)
    results = await api.get(f"results/{status.address}", Results, **asdict(query))
    is_changing = status.is_live or not results.totals.is_exact
    return context.page(
        "results",
        refresh_seconds(is_changing),
        status=status,
        results=results,
        has_images=await has_images(context, status),
    )


def _zip_file(context: RequestContext, route: str, query: ArchiveQuery | CrateQuery) -> Response:
    address = context.path_param("address")

    def offer_the_rest(refusal: Refused) -> Response:
        if refusal.status != 409:
            raise refusal
        return context.page("incomplete", 0, 409, address=address, message=str(refusal))

    return Relayed(context.api, f"{route}/{address}", ZIP_HEADERS, asdict(query), offer_the_rest)


async def archive(context: RequestContext) -> Response:
    return _zip_file(context, "archive", context.query(ArchiveQuery))


async def crate(context: RequestContext) -> Response:
    return _zip_file(context, "crate", context.query(CrateQuery))


async def provenance(context: RequestContext) -> Response:
    api, query = context.api, context.query(InputsQuery)
    status = await api.get(f"status/{context.path_param('address')}", Status)
    found = await api.get(f"lineage/{status.address}", JobProvenance, **asdict(query))
    return context.page("provenance", 0, status=status, provenance=found)
