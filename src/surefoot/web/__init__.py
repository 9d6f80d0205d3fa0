"""What is drawn for a browser: the dashboard, reports and graphs."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from starlette.types import ASGIApp

    from surefoot.server.auth.browser_sessions import Sessions
    from surefoot.spec.config import Config


def pages(api: "ASGIApp", sessions: "Sessions", config: "Config") -> "ASGIApp":
    from surefoot.web.dashboard.site import site  # Only at the first visit, so servers start fast.

    return site(api, sessions, config)
