"""The context of one page request from a signed-in user."""

import time
from collections.abc import Awaitable, Callable
from typing import TypeVar
from urllib.parse import quote, unquote, urlencode

from starlette.datastructures import FormData
from starlette.requests import Request
from starlette.responses import HTMLResponse, RedirectResponse, Response

from surefoot.errors import TooLarge
from surefoot.server.caller import Caller
from surefoot.server.http.bodies import query_of
from surefoot.server.http.endpoint import OPERATORS
from surefoot.server.http.internal_client import InternalClient
from surefoot.spec.text import shortened
from surefoot.spec.units import format_bytes
from surefoot.web.rendering import render

T = TypeVar("T")
LIVE_REFRESH_SECONDS, SLOW_REFRESH_SECONDS = 2, 10
# A page that is slow to build refreshes less often, so that it uses only a small share of the
# server's time.
_PAUSE_PER_SECOND_OF_WORK = 80
_LONGEST_PAUSE_SECONDS = 30
_NOTICE = "surefoot_notice"
# By default, nginx answers 502 if all the headers of a reply together are over 4,096 bytes.
_LONGEST_NOTICE_BYTES = 2800


async def form_of(request: Request, limit: int = 1 << 16) -> FormData:
    length = request.headers.get("content-length", "")
    if not length.isdecimal():
        raise TooLarge(
            "the form has no Content-Length header, so the server cannot check that the form is "
            f"within the limit of {format_bytes(limit)}."
        )
    if int(length) > limit:
        raise TooLarge(f"the form is {int(length):,} bytes; the limit is {format_bytes(limit)}.")
    return await request.form()


class RequestContext:
    """Gives a page handler the request, an API client that acts as the user, and ways to reply."""

    def __init__(self, request: Request, api: InternalClient, caller: Caller) -> None:
        self.request = request
        self.api = api
        self.user = caller.user
        self.sees_all = caller.role in OPERATORS
        self._began = time.monotonic()

    def path_param(self, name: str) -> str:
        return str(self.request.path_params[name])

    def query(self, kind: type[T]) -> T:
        return query_of(self.request, kind)

    def link(self, **changes: object) -> str:
        """Return a link to this page with a changed query. A value of None removes a parameter."""
        query = {**self.request.query_params, **changes}
        kept = urlencode({name: value for name, value in query.items() if value not in (None, "")})
        return quote(self.request.scope["path"]) + (f"?{kept}" if kept else "")

    def page(self, name: str, refresh: int, status: int = 200, /, **values: object) -> Response:
        """Render a template as the reply.

        `refresh` is the number of seconds until the page's script should reload it, or 0 for never.
        """
        is_refresh = "surefoot-refresh" in self.request.headers
        notice = "" if is_refresh else unquote(self.request.cookies.get(_NOTICE, ""))
        html = render(name, context=self, refresh=refresh, notice=notice, **values)
        pause = min(
            _LONGEST_PAUSE_SECONDS, _PAUSE_PER_SECOND_OF_WORK * (time.monotonic() - self._began)
        )
        response = HTMLResponse(html, status, {"Surefoot-Refresh": f"{max(refresh, pause):.1f}"})
        if notice:
            response.delete_cookie(_NOTICE, "/ui")
        return response

    def redirect(self, path: str, notice: str) -> Response:
        """Redirect to `path` and show a notice there, so that a reload does not resend the form."""
        response = RedirectResponse(path, 303)
        width = _LONGEST_NOTICE_BYTES
        while (
            len(notice_text := quote(shortened(notice, width), errors="replace"))
            > _LONGEST_NOTICE_BYTES
        ):
            width = width * 9 // 10
        response.set_cookie(_NOTICE, notice_text, 60, path="/ui", httponly=True, samesite="strict")
        return response


Page = Callable[[RequestContext], Awaitable[Response]]
