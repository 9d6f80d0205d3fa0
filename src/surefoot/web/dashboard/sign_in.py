"""The pages for signing in and out, and the session cookie that they set and delete."""

import re

from starlette.requests import Request
from starlette.responses import HTMLResponse, RedirectResponse, Response

from surefoot.errors import Unauthenticated
from surefoot.server.auth.browser_sessions import SESSION_SECONDS, Sessions
from surefoot.web.dashboard.request_context import form_of
from surefoot.web.rendering import render


def cookie_name(request: Request) -> str:
    """Return the session cookie's name, which includes the server's port.

    Browsers share cookies between ports, so two servers on one host would otherwise sign each
    other's users out.
    """
    return f"surefoot_{re.sub(r'[^0-9]', '', request.headers['host'].rpartition(':')[2])}"


def safe_redirect_path(path: object) -> str:
    """Return `path` if it is in the dashboard, or else "/ui/", so no redirect leaves the site."""
    return path if isinstance(path, str) and re.fullmatch(r"/ui/[!-~]*", path) else "/ui/"


def form(next_path: str, problem: str | None, status: int) -> Response:
    page = render("sign_in", context=None, refresh=0, notice="", next=next_path, problem=problem)
    return HTMLResponse(page, status)


class SignInPages:
    """Signs a user in with a token or a sign-in link, and signs the user out."""

    def __init__(self, sessions: Sessions) -> None:
        self._sessions = sessions

    async def sign_in(self, request: Request) -> Response:
        given = await form_of(request) if request.method == "POST" else request.query_params
        next_path = safe_redirect_path(given.get("next"))
        try:
            if request.method == "POST":
                secret = await self._sessions.from_token(str(given.get("token", "")))
            elif request.method == "GET" and "code" in given:
                secret = await self._sessions.from_link(str(given["code"]))
            else:
                return form(next_path, self._why_session_ended(request), 200)
        except Unauthenticated as error:
            return form(next_path, str(error), 401)
        is_secure = request.url.scheme == "https" or "https:" in request.headers.get("origin", "")
        response = RedirectResponse(next_path, 303)
        response.set_cookie(
            cookie_name(request),
            secret,
            SESSION_SECONDS,
            path="/ui",
            secure=is_secure,
            httponly=True,
            # "lax" lets links from other sites open pages. It is safe because no GET changes
            # anything.
            samesite="lax",
        )
        return response

    def _why_session_ended(self, request: Request) -> str | None:
        return self._sessions.why_ended(request.cookies.get(cookie_name(request), ""))

    async def sign_out(self, request: Request) -> Response:
        if secret := request.cookies.get(name := cookie_name(request)):
            await self._sessions.end(secret)
        response = RedirectResponse("/ui/sign-in", 303)
        response.delete_cookie(name, "/ui")
        return response
