"""What a server's routes are made from."""

from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

from starlette.types import ASGIApp

from surefoot.home import Home
from surefoot.server.auth.secrets import Vault
from surefoot.server.batches.status import Questions
from surefoot.server.commit_loop import CommitLoop
from surefoot.server.maintenance.gc_loop import Collector
from surefoot.server.nodes.connections import NodeLinks
from surefoot.server.shutdown import Lifetime
from surefoot.spec.config import Config
from surefoot.storage.store import Store

if TYPE_CHECKING:
    from surefoot.server.auth.browser_sessions import Pages


class Parts(NamedTuple):
    home: Home
    config: Config
    store: Store
    commits: CommitLoop
    links: NodeLinks
    vault: Vault
    lifetime: Lifetime
    questions: Questions
    collector: Collector


class Fronts(NamedTuple):
    """What stands above the server, and is made from the API that it calls."""

    pages: "Pages"
    bridges: Callable[[ASGIApp, Config], ASGIApp]
