"""The context of one page request from a signed-in user."""

import secrets
import time
from collections.abc import Awaitable, Callable, Iterable
from typing import TypeVar
from urllib.parse import quote, urlencode

from starlette.datastructures import FormData
from starlette.requests import Request
from starlette.responses import HTMLResponse, RedirectResponse, Response

from surefoot.errors import TooLarge
from surefoot.server.caller import Caller
from surefoot.server.http.bodies import query_of
from surefoot.server.http.endpoint import OPERATORS
from surefoot.server.http.internal_client import InternalClient
from surefoot.spec.units import format_bytes
from surefoot.web.dashboard import notices
from surefoot.web.next_steps import without_command
from surefoot.web.rendering import render

T = TypeVar("T")
LIVE_REFRESH_SECONDS, SLOW_REFRESH_SECONDS = 2, 10
# A page that is slow to build refreshes less often, so that it uses only a small share of the
# server's time.
_PAUSE_PER_SECOND_OF_WORK = 80
_LONGEST_PAUSE_SECONDS = 30


def refresh_seconds(is_live: bool) -> int:
    return LIVE_REFRESH_SECONDS if is_live else SLOW_REFRESH_SECONDS


def new_idempotency_key() -> str:
    """Make the key that a form sends back, so that a second click or a reload does nothing."""
    return secrets.token_hex(16)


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
        notice = notices.waiting_for(self.request, self.user)
        html = render(name, context=self, refresh=refresh, notice=notice, **values)
        pause = min(
            _LONGEST_PAUSE_SECONDS, _PAUSE_PER_SECOND_OF_WORK * (time.monotonic() - self._began)
        )
        response = HTMLResponse(html, status, {"Surefoot-Refresh": f"{max(refresh, pause):.1f}"})
        if notice:
            notices.mark_shown(self.request, self.user, response)
        return response

    def redirect(
        self, path: str, outcome: str, warnings: Iterable[str] = (), state: str = ""
    ) -> Response:
        """Redirect to `path` and show a notice there, so that a reload does not resend the form.

        The outcome goes when the page's state changes, but the warnings stay. If the outcome is
        about a state, such as "paused", give that `state`, because the state may change even
        before the page has loaded.
        """
        response = RedirectResponse(path, 303)
        notice = notices.Notice(outcome, "\n".join(map(without_command, warnings)), state)
        notices.send(self.request, self.user, response, notice)
        return response


Page = Callable[[RequestContext], Awaitable[Response]]
