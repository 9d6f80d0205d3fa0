"""The components from which the server's routes are built."""

from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

from starlette.types import ASGIApp

from surefoot.home import Home
from surefoot.server.auth.secrets import Vault
from surefoot.server.batches.status import StatusService
from surefoot.server.commit_loop import CommitLoop
from surefoot.server.maintenance.gc_loop import GarbageCollector
from surefoot.server.nodes.connections import NodeConnections
from surefoot.server.shutdown import Shutdown
from surefoot.spec.config import Config
from surefoot.storage.store import Store

if TYPE_CHECKING:
    from surefoot.server.auth.browser_sessions import Pages


class Parts(NamedTuple):
    """The server's shared components, which `app.py` creates and passes to the router."""

    home: Home
    config: Config
    store: Store
    commits: CommitLoop
    links: NodeConnections
    vault: Vault
    shutdown: Shutdown
    status_service: StatusService
    garbage_collector: GarbageCollector


class Frontends(NamedTuple):
    """Factories for the dashboard and the bridges.

    Those packages are above the server in the import order. Each factory receives the API that its
    application will call.
    """

    pages: "Pages"
    bridges: Callable[[ASGIApp, Config], ASGIApp]
