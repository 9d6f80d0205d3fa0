"""Finish a rendered page by linking what it mentions. See `surefoot.web.links`."""

from contextlib import suppress

from starlette.responses import HTMLResponse, Response

from surefoot.protocol.mentions import MOST_MENTIONS
from surefoot.server.http.internal_client import Refused
from surefoot.web import links
from surefoot.web.dashboard.request_context import RequestContext


async def link_mentions(context: RequestContext | None, response: Response) -> Response:
    if not isinstance(response, HTMLResponse):
        return response
    page, visible = bytes(response.body), []
    if not (mentioned := links.mentions_in(page)):
        return response
    if context:
        with suppress(Refused):  # The page is still of use without its links.
            names = " ".join(mentioned[:MOST_MENTIONS])
            visible = await context.api.get("mentions", list[str], names=names)
    own_path = context.request.scope["path"] if context else ""
    response.body = links.with_links(page, set(visible), own_path)
    response.headers["content-length"] = str(len(response.body))
    return response
