"""What the server needs from the packages that are above it in the import order."""

from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

from starlette.types import ASGIApp

from surefoot.spec.config import Config

# Importing this would load the HTTP server before the local node has been started.
if TYPE_CHECKING:
    from surefoot.server.auth.browser_sessions import Sessions
    from surefoot.server.sign_on.flows import SingleSignOn


class Frontends(NamedTuple):
    """The dashboard, the bridges and the planner of registered workflows, which the CLI supplies.

    Each of the two factories receives the API that its application will call.
    """

    pages: "Callable[[ASGIApp, Sessions, SingleSignOn | None, Config], ASGIApp]"
    bridges: Callable[[ASGIApp, Config], ASGIApp]
    planner_command: tuple[str, ...]
    """The command that plans one run of a registered workflow."""
    repeat_command: tuple[str, ...]
    """The command that repeats a batch's `surefoot run`."""
