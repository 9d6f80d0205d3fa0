"""The server's routes for pools, as Python calls."""

from surefoot.client.api import Client
from surefoot.protocol import codec
from surefoot.protocol.pools import Deletion, PlanView, PoolView
from surefoot.protocol.views import Why
from surefoot.spec.pools import PoolSpec
from surefoot.spec.settings import parse_name

_TIMEOUT_SECONDS = 30.0
_CHECK_SECONDS = 300.0
"""How long the reply may take while the server asks the engine."""


def _path(pool: str, *rest: str) -> str:
    return "/".join(("/v1/pools", parse_name(pool), *rest))


class PoolClient:
    """Calls the server's routes to create, inspect, resume and delete pools."""

    def __init__(self, client: Client) -> None:
        self._connection = client.connection

    def apply(self, spec: PoolSpec) -> PoolView:
        return self._connection.post(
            "/v1/pools", PoolView, [codec.encode(spec)], wait=_CHECK_SECONDS
        )

    def resume(self, pool: str) -> PoolView:
        return self._connection.post(_path(pool, "resume"), PoolView)

    def delete(self, pool: str, force: bool) -> PoolView:
        body = codec.encode(Deletion(force))
        return self._connection.post(_path(pool, "delete"), PoolView, [body])

    def pools(self) -> list[PoolView]:
        return self._connection.get("/v1/pools", list[PoolView], _TIMEOUT_SECONDS)

    def status(self, pool: str) -> PoolView:
        return self._connection.get(_path(pool), PoolView, _TIMEOUT_SECONDS)

    def why(self, pool: str) -> Why:
        return self._connection.get(_path(pool, "why"), Why, _TIMEOUT_SECONDS)

    def plans(self) -> list[PlanView]:
        return self._connection.get("/v1/plans", list[PlanView], _TIMEOUT_SECONDS)
