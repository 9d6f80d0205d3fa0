"""The pages for signing in and out, and the cookies that they set and delete."""

import re
from urllib.parse import quote, unquote, urlencode, urlsplit

from starlette.requests import Request
from starlette.responses import HTMLResponse, RedirectResponse, Response

from surefoot.errors import SurefootError, Unauthenticated
from surefoot.server.auth.browser_sessions import SESSION_SECONDS, Sessions
from surefoot.server.http.endpoint import status_code
from surefoot.server.sign_on.flows import BrowserSecret, SingleSignOn
from surefoot.spec.oidc import CALLBACK_PATH
from surefoot.web.dashboard.request_context import form_of
from surefoot.web.rendering import render

SIGN_ON_PATH = "/ui/sign-on"
_SIGN_ON_SECONDS = 900
# Browsers drop a cookie that is over 4,096 bytes, and nginx limits all the headers to that size.
_LONGEST_NEXT_PATH = 600


def cookie_name(request: Request) -> str:
    """Return the session cookie's name, which includes the server's port.

    Browsers share cookies between ports, so two servers on one host would otherwise sign each
    other's users out.
    """
    return f"surefoot_{re.sub(r'[^0-9]', '', request.headers['host'].rpartition(':')[2])}"


def _sign_on_cookie_name(state: str) -> str:
    """Each sign-in has a cookie of its own, so that several tabs can sign in at the same time."""
    return f"surefoot_sign_on_{re.sub(r'[^A-Za-z0-9]', '', state[:12])}"


def safe_redirect_path(path: object, default: str = "/ui/") -> str:
    """Return `path` if it is in the dashboard, or else `default`, so no link leaves the site."""
    return path if isinstance(path, str) and re.fullmatch(r"/ui/[!-~]*", path) else default


class SignInPages:
    """Signs a user in with a token, a sign-in link or single sign-on, and signs the user out."""

    def __init__(self, sessions: Sessions, sign_on: SingleSignOn | None) -> None:
        self._sessions = sessions
        self._sign_on = sign_on
        self._fixed_redirect_uri = sign_on.config.redirect_uri if sign_on else None

    async def sign_in(self, request: Request) -> Response:
        given = await form_of(request) if request.method == "POST" else request.query_params
        next_path = safe_redirect_path(given.get("next"))
        try:
            if request.method == "POST":
                secret = await self._sessions.from_token(str(given.get("token", "")))
            elif request.method == "GET" and "code" in given:
                secret = await self._sessions.from_link(str(given["code"]))
            else:
                cause = self._sessions.why_ended(request.cookies.get(cookie_name(request), ""))
                return self._form(next_path, cause, 200, was_unsent="unsent" in given)
        except Unauthenticated as error:
            return self._form(next_path, str(error), 401)
        return _begin_session(request, secret, next_path)

    async def go_to_provider(self, request: Request) -> Response:
        assert self._sign_on
        next_path = safe_redirect_path(request.query_params.get("next"))
        secret = BrowserSecret.new()
        try:
            url = await self._sign_on.begin_in_browser(secret, self._redirect_uri(request))
        except SurefootError as error:
            return self._form(next_path, str(error), status_code(error))
        if len(next_path) > _LONGEST_NEXT_PATH:
            next_path = "/ui/"
        response, name = RedirectResponse(url, 303), _sign_on_cookie_name(secret.state)
        value = f"{secret.text}.{quote(next_path, safe='')}"
        _set_cookie(request, response, name, value, _SIGN_ON_SECONDS, CALLBACK_PATH)
        return response

    async def return_from_provider(self, request: Request) -> Response:
        assert self._sign_on
        name = _sign_on_cookie_name(request.query_params.get("state", ""))
        secret, _, saved_path = request.cookies.get(name, "").partition(".")
        next_path = safe_redirect_path(unquote(saved_path))
        try:
            login = await self._sign_on.finish_in_browser(
                BrowserSecret(secret), self._redirect_uri(request), request.query_params
            )
            session = await self._sessions.from_token(login.token)
        except SurefootError as error:
            response = self._form(next_path, str(error), status_code(error))
        else:
            response = _begin_session(request, session, next_path)
        response.delete_cookie(name, CALLBACK_PATH)
        return response

    async def sign_out(self, request: Request) -> Response:
        if secret := request.cookies.get(name := cookie_name(request)):
            await self._sessions.end(secret)
        response = RedirectResponse("/ui/sign-in", 303)
        response.delete_cookie(name, "/ui")
        return response

    def _redirect_uri(self, request: Request) -> str:
        """A forged Host header gains nothing, as a provider takes only registered addresses."""
        origin = f"{request.scope['scheme']}://{request.headers['host']}"
        return self._fixed_redirect_uri or origin + CALLBACK_PATH

    def _form(
        self, next_path: str, problem: str | None, status: int, was_unsent: bool = False
    ) -> Response:
        provider = sign_on_url = None
        if self._sign_on:
            provider = urlsplit(self._sign_on.config.issuer).hostname
            # The sign-in must begin at the host where it will end, because of its cookie.
            origin = (self._fixed_redirect_uri or "").removesuffix(CALLBACK_PATH)
            sign_on_url = f"{origin}{SIGN_ON_PATH}?{urlencode({'next': next_path})}"
        page = render(
            "sign_in",
            context=None,
            refresh=0,
            notice="",
            next=next_path,
            problem=problem,
            was_unsent=was_unsent,
            provider=provider,
            sign_on_url=sign_on_url,
        )
        return HTMLResponse(page, status)


def _begin_session(request: Request, secret: str, next_path: str) -> Response:
    response = RedirectResponse(next_path, 303)
    _set_cookie(request, response, cookie_name(request), secret, SESSION_SECONDS, "/ui")
    return response


def _set_cookie(
    request: Request, response: Response, name: str, value: str, seconds: int, path: str
) -> None:
    is_secure = request.url.scheme == "https" or "https:" in request.headers.get("origin", "")
    # "lax" lets links from other sites open pages, and lets the provider send the browser back. It
    # is safe because no GET changes anything with a session's rights.
    response.set_cookie(
        name, value, seconds, path=path, secure=is_secure, httponly=True, samesite="lax"
    )
