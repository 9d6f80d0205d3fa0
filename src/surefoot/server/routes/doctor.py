"""The route that makes `doctor`'s checks inside the server."""

import asyncio
from collections.abc import Callable

from starlette.requests import Request
from starlette.responses import Response

from surefoot.protocol.checks import Finding
from surefoot.server.checks.subject import Subject
from surefoot.server.http.bodies import as_json
from surefoot.server.http.endpoint import ADMINS, Endpoint


def doctor_endpoint(subject: Callable[[], Subject]) -> Endpoint:
    """Return the route. Only admins may call it, because findings name paths and settings."""

    async def examine(_request: Request) -> Response:
        from surefoot.server.checks.run import run_checks  # Most servers never need the checks.

        return as_json(await asyncio.to_thread(run_checks, subject()))

    summary = "Check the server's home, ledger, store and machine."
    return Endpoint("GET /v1/doctor", examine, summary, list[Finding], roles=ADMINS)
