"""The page of the rarer causes of failure, which a batch's page leaves out."""

import msgspec
from starlette.responses import Response

from surefoot.protocol.overviews import Overview
from surefoot.protocol.views import Status
from surefoot.web.dashboard.request_context import SLOW_REFRESH_SECONDS, RequestContext


class _Query(msgspec.Struct):
    start: int = 0


async def causes(context: RequestContext) -> Response:
    api, address, start = context.api, context.path_param("address"), context.query(_Query).start
    overview = await api.get(f"overview/{address}", Overview)
    status = await api.get(f"status/{address}", Status, causes=True, first_cause=start)
    return context.page(
        "causes", SLOW_REFRESH_SECONDS, status=status, start=start, may_steer=overview.may_steer
    )
