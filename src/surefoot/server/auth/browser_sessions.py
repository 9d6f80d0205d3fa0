"""Sign browsers in to the dashboard, with a one-time link or with a token.

A session has the rights of its token, and ends when the token is revoked or expires. The owner's
session has no token, and is valid only on the dashboard's loopback port.
"""

import logging
import secrets
import time
from collections.abc import Callable
from functools import cache, partial

from starlette.requests import Request
from starlette.responses import Response
from starlette.types import ASGIApp, Receive, Scope, Send

from surefoot.errors import BadInput, Unauthenticated, Unavailable
from surefoot.ledger.tables.tokens import SessionRow
from surefoot.protocol.access import SignIn, SignInQuery
from surefoot.protocol.states import Role
from surefoot.server.auth import tokens
from surefoot.server.caller import OWNER, Caller
from surefoot.server.commit_queue import CommitQueue
from surefoot.server.http import listeners
from surefoot.server.http.bodies import as_json, query_of
from surefoot.server.http.endpoint import PEOPLE, Endpoint, caller_of
from surefoot.server.read_view import ReadView
from surefoot.server.transaction import Transaction
from surefoot.transport.servers import ServerAddress

_log = logging.getLogger(__name__)
SESSION_SECONDS = 7 * 86400
_LINK_SECONDS = 300
_KEEPS_SERVER_SECONDS = 900


class Sessions:
    """Creates, checks and ends the browser sessions and sign-in links in the ledger."""

    def __init__(self, view: ReadView, commits: CommitQueue, admits_owner: bool) -> None:
        self._view = view
        self._commits = commits
        self._admits_owner = admits_owner

    def caller(self, secret: str, is_link: bool = False) -> Caller:
        ledger = self._view.ledger
        row = ledger.tokens.session(tokens.digest(secret), time.time())
        if not row or row.is_link != is_link or not (row.token or self._admits_owner):
            if is_link:
                raise Unauthenticated("that sign-in link has already been used, or has expired.")
            raise Unauthenticated("you are not signed in.")
        return tokens.caller_for(ledger.tokens.get(row.token)) if row.token else OWNER

    def why_ended(self, secret: str) -> str | None:
        """Say why a session's token is no longer valid. Return None for any other session."""
        ledger = self._view.ledger
        row = ledger.tokens.session(tokens.digest(secret), time.time())
        if row and row.token:
            try:
                tokens.caller_for(ledger.tokens.get(row.token))
            except Unauthenticated as refusal:
                return str(refusal)
        return None

    async def link_for(self, caller: Caller) -> str:
        return await self._commits.request(lambda tx: _begin_session(tx, caller, is_link=True))

    async def from_link(self, code: str) -> str:
        def decide(tx: Transaction) -> str | Unauthenticated:
            try:
                return _begin_session(tx, self.caller(code, is_link=True), False, replaces=code)
            except Unauthenticated as refusal:  # Another request has just used the link.
                return refusal

        # Check the code first, so that a wrong guess does not cost a commit round.
        self.caller(code, is_link=True)
        if isinstance(secret := await self._commits.request(decide), str):
            return secret
        raise secret

    async def from_token(self, token: str) -> str:
        caller = tokens.authenticate(self._view.ledger, f"Bearer {token.strip()}")
        if caller.role not in PEOPLE:
            holder = "reading metrics" if caller.role == Role.METRICS else "a node"
            raise Unauthenticated(f"that token is for {holder}, and not for a person.")
        return await self._commits.request(lambda tx: _begin_session(tx, caller, is_link=False))

    async def end(self, secret: str) -> None:
        """End a session, and revoke its token if single sign-on made that token for the browser."""
        digest = tokens.digest(secret)

        def decide(tx: Transaction) -> None:
            now = time.time()
            if (row := tx.ledger.tokens.session(digest, now)) and row.token:
                tokens.sign_out(tx.ledger, row.token, "browser", now)
            tx.ledger.tokens.delete_session(digest, now)

        await self._commits.request(decide)


def _begin_session(tx: Transaction, caller: Caller, is_link: bool, replaces: str = "") -> str:
    secret, now = secrets.token_urlsafe(32), time.time()
    expires_at = now + (_LINK_SECONDS if is_link else SESSION_SECONDS)
    tx.ledger.tokens.delete_session(tokens.digest(replaces), now)
    tx.ledger.tokens.insert_session(
        tokens.digest(secret), SessionRow(caller.token, is_link), expires_at
    )
    return secret


class BrowserSessions:
    """Serves the dashboard next to the API and on a loopback port, and issues sign-in links."""

    def __init__(
        self,
        view: ReadView,
        commits: CommitQueue,
        make_pages: Callable[[Sessions], ASGIApp],
        answer_at: Callable[[listeners.Listener], None],
    ) -> None:
        self._view = view
        self._commits = commits
        self._answer_at = answer_at
        self._pages = cache(lambda is_own: make_pages(Sessions(view, commits, is_own)))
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
        if self._view.ledger.tokens.owner_has_session(time.time()):
            try:
                self._open(self._last_port())
            except Unavailable as error:
                _log.warning("the dashboard has no port until surefoot ui is run: %s", error)

    def _last_port(self) -> int:
        return int(self._view.ledger.settings.get("dashboard_port") or 0)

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
            origin, opened = address.url(), b"%d" % address.port
            await self._commits.request(
                lambda tx: tx.ledger.settings.save("dashboard_port", opened)
            )
            self._wanted_until = time.monotonic() + _KEEPS_SERVER_SECONDS
        elif port:
            raise BadInput("a port can be chosen only on the server's own computer.")
        code = await Sessions(self._view, self._commits, caller.is_local).link_for(caller)
        return as_json(SignIn(origin, code, time.time() + _LINK_SECONDS))
