"""Sign browsers in to the dashboard, with a one-time link or with a token.

A session has the rights of its token, and ends when the token is revoked. The owner's session has
no token, and is valid only on the dashboard's loopback port.
"""

import logging
import secrets
import time
from collections.abc import Callable
from functools import cache, partial

from starlette.requests import Request
from starlette.responses import Response
from starlette.types import ASGIApp, Receive, Scope, Send

from surefoot.core.model.state import State
from surefoot.errors import BadInput, Unauthenticated, Unavailable
from surefoot.protocol.access import SignIn, SignInQuery
from surefoot.server.auth import tokens
from surefoot.server.auth.tokens import OWNER, Caller
from surefoot.server.commit_loop import CommitLoop
from surefoot.server.http import listeners
from surefoot.server.http.bodies import as_json, query_of
from surefoot.server.http.endpoint import PEOPLE, Endpoint, caller_of
from surefoot.spec.config import Config
from surefoot.transport.servers import ServerAddress

_log = logging.getLogger(__name__)
SESSION_SECONDS = 7 * 86400
_LINK_SECONDS = 300
_KEEPS_SERVER_SECONDS = 900


class Sessions:
    """Creates, checks and ends the browser sessions and sign-in links in the ledger."""

    def __init__(self, commits: CommitLoop, admits_owner: bool) -> None:
        self._commits = commits
        self._admits_owner = admits_owner

    def caller(self, secret: str, is_link: bool = False) -> Caller:
        database = self._commits.database
        row = database.one("session", digest=tokens.digest(secret), now=time.time())
        if not row or bool(row["is_link"]) != is_link or not (row["token"] or self._admits_owner):
            what = "that link has been used, or is too old" if is_link else "you are not signed in"
            raise Unauthenticated(f"{what}.")
        return tokens.holder(database.one("token", id=row["token"])) if row["token"] else OWNER

    def _begin(self, caller: Caller, is_link: bool, replaces: str = "") -> str:
        secret, database, now = secrets.token_urlsafe(32), self._commits.database, time.time()
        database.all("delete_sessions", digest=tokens.digest(replaces), now=now)
        database.all(
            "insert_session",
            digest=tokens.digest(secret),
            token=caller.token,
            is_link=is_link,
            expires_at=now + (_LINK_SECONDS if is_link else SESSION_SECONDS),
        )
        return secret

    async def link_for(self, caller: Caller) -> str:
        return await self._commits.request(lambda _: self._begin(caller, is_link=True))

    async def from_link(self, code: str) -> str:
        def decide(_state: State) -> str | Unauthenticated:
            try:
                return self._begin(self.caller(code, is_link=True), False, replaces=code)
            except Unauthenticated as refusal:  # Another request has just used the link.
                return refusal

        # Check the code first, so that a wrong guess does not cost a commit round.
        self.caller(code, is_link=True)
        if isinstance(secret := await self._commits.request(decide), str):
            return secret
        raise secret

    async def from_token(self, token: str) -> str:
        caller = tokens.authenticate(self._commits.database, f"Bearer {token.strip()}")
        if caller.role not in PEOPLE:
            raise Unauthenticated("that token is for a node, and not for a person.")
        return await self._commits.request(lambda _: self._begin(caller, is_link=False))

    async def end(self, secret: str) -> None:
        ended = {"digest": tokens.digest(secret), "now": time.time()}
        await self._commits.request(
            lambda _: self._commits.database.all("delete_sessions", **ended)
        )


Pages = Callable[[ASGIApp, Sessions, Config], ASGIApp]
"""A function that builds the dashboard application, given the API that it will call."""


class BrowserSessions:
    """Serves the dashboard next to the API and on a loopback port, and issues sign-in links."""

    def __init__(
        self,
        commits: CommitLoop,
        make_pages: Callable[[Sessions], ASGIApp],
        answer_at: Callable[[listeners.Listener], None],
    ) -> None:
        self._commits = commits
        self._answer_at = answer_at
        self._pages = cache(lambda is_own: make_pages(Sessions(commits, is_own)))
        self._own: list[ServerAddress] = []
        self._wanted_until = 0.0

    @property
    def is_wanted(self) -> bool:
        """Whether the dashboard was used recently enough to keep an idle server running.

        A background tab, or a form that is being filled in, sends no requests although it is still
        in use.
        """
        return time.monotonic() < self._wanted_until

    def endpoints(self) -> list[Endpoint]:
        summary = "Make a code for /ui/sign-in?code=, which signs a browser in once."
        return [Endpoint("POST /v1/sign-ins", self._sign_in, summary, SignIn, SignInQuery)]

    def beside(self, api: ASGIApp) -> ASGIApp:
        async def either(scope: Scope, receive: Receive, send: Send) -> None:
            is_page = scope["type"] == "http" and scope["path"].split("/")[1:2] in ([""], ["ui"])
            await (partial(self._serve, False) if is_page else api)(scope, receive, send)

        return either

    async def _serve(self, is_own: bool, scope: Scope, receive: Receive, send: Send) -> None:
        self._wanted_until = time.monotonic() + _KEEPS_SERVER_SECONDS
        await self._pages(is_own)(scope, receive, send)

    def reopen(self) -> None:
        """Listen on the last dashboard port again, so that open pages work after a restart."""
        if self._commits.database.one("owners_session", now=time.time()):
            try:
                self._open(self._last_port())
            except Unavailable as error:
                _log.warning("the dashboard has no port until surefoot ui is run: %s", error)

    def _last_port(self) -> int:
        row = self._commits.database.one("setting", name="dashboard_port")
        return int(row["value"]) if row else 0

    def _open(self, port: int) -> ServerAddress:
        if found := next((each for each in self._own if port in (0, each.port)), None):
            return found
        pages = partial(self._serve, True)
        listener, address = listeners.network_listener(f"127.0.0.1:{port}", pages, None)
        self._answer_at(listener)
        self._own.append(address)
        return address

    async def _sign_in(self, request: Request) -> Response:
        caller, port, origin = caller_of(request), query_of(request, SignInQuery).port, None
        if caller.is_local:
            try:
                address = self._open(port or self._last_port())
            except Unavailable:
                if port:
                    raise
                address = self._open(0)
            origin, kept = address.url(), {"name": "dashboard_port", "value": b"%d" % address.port}
            await self._commits.request(
                lambda _: self._commits.database.all("save_setting", **kept)
            )
            self._wanted_until = time.monotonic() + _KEEPS_SERVER_SECONDS
        elif port:
            raise BadInput("a port can be chosen only on the server's own computer.")
        code = await Sessions(self._commits, caller.is_local).link_for(caller)
        return as_json(SignIn(origin, code, time.time() + _LINK_SECONDS))
