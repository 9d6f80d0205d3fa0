"""Everything that is shown in a browser: the dashboard, reports and step graphs."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from starlette.types import ASGIApp

    from surefoot.server.auth.browser_sessions import Sessions
    from surefoot.server.sign_on.flows import SingleSignOn
    from surefoot.spec.config import Config


def pages(
    api: "ASGIApp", sessions: "Sessions", sign_on: "SingleSignOn | None", config: "Config"
) -> "ASGIApp":
    # Imported only at the first visit, so that servers start fast.
    from surefoot.web.dashboard.site import site

    return site(api, sessions, sign_on, config)
