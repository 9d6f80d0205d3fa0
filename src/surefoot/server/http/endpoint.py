"""Declare API routes, with their roles and types. The OpenAPI document is built from these too."""

from collections.abc import Awaitable, Callable, Sequence
from functools import cache, cached_property
from typing import Any, NamedTuple

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, HTTPConnection, Request
from starlette.responses import Response
from starlette.routing import BaseRoute, Match, Route
from starlette.types import ASGIApp, Receive, Scope, Send

from surefoot import errors
from surefoot.ledger.errors import Disconnected
from surefoot.protocol.states import Role
from surefoot.protocol.views import VERSION_HEADER, Refusal
from surefoot.server.caller import ENROLLED, STRANGER, Caller
from surefoot.server.http.bodies import as_json, caller_is_release_0_1
from surefoot.version import VERSION

PEOPLE = (Role.USER, Role.OPERATOR, Role.ADMIN)
OPERATORS = (Role.OPERATOR, Role.ADMIN)
MONITORS = (Role.METRICS, *OPERATORS)
ADMINS = (Role.ADMIN,)
ANYONE = (STRANGER,)
ENROLLERS = (Role.NODE,)
WITH_NODES = (*PEOPLE, ENROLLED)
_BRIDGED = ("/ga4gh/", "/v1/tasks", "/v1/service-info")


class RetryLater(errors.Unavailable):
    """A temporary failure. The response has a `Retry-After` header, so the caller tries again."""


class RateLimited(RetryLater):
    """The caller has gone over a rate limit. The response has status 429."""


_STATUS_CODES = (
    (errors.Unauthenticated, 401),
    (errors.Forbidden, 403),
    (errors.NotFound, 404),
    (errors.NotStored, 409),
    (errors.Incomplete, 409),
    (errors.TooLarge, 413),
    (RateLimited, 429),
    (errors.BadInput, 400),
    (errors.Unavailable, 503),
    (ClientDisconnect, 400),
)


class Lines(NamedTuple):
    """Describes a body in JSON Lines format, with one JSON value on each line."""

    kinds: tuple[Any, ...]


class Endpoint(NamedTuple):
    """One API route: its method and path, handler, types, and the roles that may call it."""

    route: str
    handler: Callable[[Request], Awaitable[Response]]
    summary: str
    reply: Any
    query: Any = None
    body: Any = None
    roles: Sequence[str] = PEOPLE


def caller_of(connection: HTTPConnection) -> Caller:
    caller: Caller = connection.scope["caller"]
    return caller


def application(endpoints: Sequence[Endpoint], *others: BaseRoute) -> Starlette:
    async def refuse(_request: Request, error: Exception) -> Response:
        return _refusal(error)

    refused = (errors.SurefootError, HTTPException, ClientDisconnect, Exception)
    return Starlette(
        routes=[*map(_LazyRoute, endpoints), *others],
        exception_handlers=dict.fromkeys(refused, refuse),
    )


def with_bridges(api: ASGIApp, make: Callable[[], ASGIApp]) -> ASGIApp:
    made = cache(make)

    async def either(scope: Scope, receive: Receive, send: Send) -> None:
        await (made() if scope["path"].startswith(_BRIDGED) else api)(scope, receive, send)

    return either


class _LazyRoute(BaseRoute):
    """A route that is built when a request might match it.

    Compiling the patterns of all the routes would slow every server's start.
    """

    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint = endpoint
        self._prefix = endpoint.route.split()[1].partition("{")[0]

    @cached_property
    def _built(self) -> Route:
        return _route(self._endpoint)

    def matches(self, scope: Scope) -> tuple[Match, Scope]:
        if not scope["path"].startswith(self._prefix):
            return Match.NONE, {}
        return self._built.matches(scope)

    async def handle(self, scope: Scope, receive: Receive, send: Send) -> None:
        await self._built.handle(scope, receive, send)


def _route(endpoint: Endpoint) -> Route:
    async def handle(request: Request) -> Response:
        role = caller_of(request).role
        if role not in endpoint.roles:
            who = "a node's credential" if role == ENROLLED else f"a token with the role {role}"
            raise errors.Forbidden(
                f"{who} does not allow this request, which needs the role "
                f"{' or '.join(endpoint.roles)}."
            )
        # The client of release 0.1 is the only one that sends a Host header but no User-Agent.
        headers = request.headers
        caller_is_release_0_1.set("host" in headers and "user-agent" not in headers)
        return await endpoint.handler(request)

    method, path = endpoint.route.split()
    return Route(
        path.replace("{address}", "{address:path}").replace("{node}", "{node:path}"),
        handle,
        methods=[method],
    )


def status_code(error: Exception) -> int:
    return next((code for kind, code in _STATUS_CODES if isinstance(error, kind)), 500)


def _refusal(error: Exception) -> Response:
    if isinstance(error, HTTPException):
        code, cause = error.status_code, error.detail
    else:
        code = status_code(error)
        cause = f"the server failed: {error!r}" if code == 500 else str(error)
    response = as_json(Refusal(cause), code)
    response.headers[VERSION_HEADER] = VERSION
    if isinstance(error, Disconnected | RetryLater):
        response.headers["Retry-After"] = "1"
    if code == 401:
        response.headers["WWW-Authenticate"] = "Bearer"
    return response


async def refuse_request(why: str | Exception, scope: Scope, receive: Receive, send: Send) -> None:
    await _refusal(RetryLater(why) if isinstance(why, str) else why)(scope, receive, send)


def identified(inner: ASGIApp, identify: Callable[[str], Caller]) -> ASGIApp:
    """Wrap `inner` so that the caller is authenticated before routing, even for an unknown path."""

    async def outer(scope: Scope, receive: Receive, send: Send) -> None:
        try:
            caller = identify(HTTPConnection(scope).headers.get("authorization", ""))
        except errors.SurefootError as error:
            await refuse_request(error, scope, receive, send)
        else:
            await inner({**scope, "caller": caller}, receive, send)

    return outer


def with_open_routes(inner: ASGIApp, endpoints: Sequence[Endpoint]) -> ASGIApp:
    """Answer the routes that need no token, and pass every other request to `inner`.

    These routes get an application of their own, so that a stranger can reach no other route.
    """
    open_endpoints = {each.route: each for each in endpoints if each.roles == ANYONE}
    answer = identified(application([*open_endpoints.values()]), lambda _: Caller(STRANGER))

    async def either(scope: Scope, receive: Receive, send: Send) -> None:
        is_open = f"{scope.get('method')} {scope['path']}" in open_endpoints
        await (answer if is_open else inner)(scope, receive, send)

    return either
