"""Refuse requests from a user who sends them too fast, or has too many open at once."""

import time

import msgspec
from starlette.types import ASGIApp, Receive, Scope, Send

from surefoot.protocol.states import Role
from surefoot.server.caller import Caller
from surefoot.server.http.endpoint import RateLimited, refuse_request
from surefoot.spec import limits

_BURST_SECONDS = 5
_COST_OF_FILE = 0.1
_LIMITED = (Role.USER, Role.OPERATOR, Role.METRICS)
_FILE_ROUTES = ("/v1/objects/", "/v1/uploads/", "/v1/direct/", "/v1/thumbnails/")


class _Allowance(msgspec.Struct):
    left: float
    at: float
    open: int = 0


def throttled(inner: ASGIApp, per_second: int) -> ASGIApp:
    """Wrap `inner` with a rate limit for each user.

    Nodes and admins are not limited, because a flood of requests must not block job results or the
    revocation of a token.
    """
    allowances: dict[tuple[str, str], _Allowance] = {}
    burst = per_second * _BURST_SECONDS

    async def outer(scope: Scope, receive: Receive, send: Send) -> None:
        caller: Caller = scope["caller"]
        if caller.role not in _LIMITED:
            await inner(scope, receive, send)
            return
        now, is_file = time.monotonic(), scope["path"].startswith(_FILE_ROUTES)
        own = allowances.setdefault((caller.role, caller.user), _Allowance(burst, now))
        own.left, own.at = min(burst, own.left + (now - own.at) * per_second), now
        cost = _COST_OF_FILE if is_file else 1
        if own.left < cost or own.open >= limits.MAX_OPEN_REQUESTS:
            limit = (
                f"{per_second} requests a second"
                if own.left < cost
                else f"{own.open} open requests"
            )
            await refuse_request(
                RateLimited(f"{caller.user} has reached the limit of {limit}."),
                scope,
                receive,
                send,
            )
            return
        own.left, own.open = own.left - cost, own.open + 1
        try:
            await inner(scope, receive, send)
        finally:
            own.open -= 1

    return outer
