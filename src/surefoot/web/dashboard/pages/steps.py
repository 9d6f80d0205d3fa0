"""The page that lists every step of a batch or a group, with its command."""

from starlette.responses import Response

from surefoot.protocol.views import Status
from surefoot.web.dashboard.list_pages import page_of
from surefoot.web.dashboard.request_context import SLOW_REFRESH_SECONDS, RequestContext

_STEPS_PER_PAGE = 500


async def steps(context: RequestContext) -> Response:
    status = await context.api.get(f"status/{context.path_param('address')}", Status)
    page = page_of(context, status.steps, "start", _STEPS_PER_PAGE)
    return context.page("steps", SLOW_REFRESH_SECONDS, status=status, page=page)
