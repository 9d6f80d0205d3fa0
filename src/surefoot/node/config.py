"""The agent's settings, which apply to every node that the agent starts."""

import os
import shutil
import time

import msgspec

from surefoot.node.capacity import Capacity
from surefoot.protocol.capabilities import ALL_CAPABILITIES
from surefoot.protocol.link import Traits
from surefoot.spec.images import RUNTIMES
from surefoot.spec.text import from_bytes
from surefoot.version import VERSION

_STARTED_AT = time.monotonic()


class AgentConfig(msgspec.Struct):
    """Describes the agent's nodes. It stays the same when a keeper is replaced."""

    root: str
    pool: str
    capacity: Capacity
    use_cgroups: bool
    environment: dict[str, str]
    """The base environment for jobs that were submitted over the network."""
    is_local: bool = False
    name: str | None = None
    labels: dict[str, str] = {}
    shared: tuple[str, ...] = ()
    node: str | None = None
    """The node's id, if a pool launched this agent.

    Such an agent has only this node, and the keeper exits when the agent does.
    """
    logins: dict[str, str] = {}
    """The variables that give container runtimes the pool's registry logins."""
    enforce_cpus: bool = False
    pin_cpus: bool = False

    @property
    def directory(self) -> str:
        return os.path.dirname(self.root)

    def traits(self, has_old_keeper: bool) -> Traits:
        runtimes = tuple(name for name in RUNTIMES if shutil.which(name))
        return Traits(
            self.labels,
            self.shared,
            runtimes,
            self.is_local,
            VERSION,
            ALL_CAPABILITIES,
            has_old_keeper,
        )


def age_seconds() -> float:
    return time.monotonic() - _STARTED_AT


def own_environment() -> dict[str, str]:
    """Return this process's environment, without the Surefoot and PostgreSQL variables."""
    variables = {from_bytes(name): from_bytes(value) for name, value in os.environb.items()}
    return {
        n: value for n, value in variables.items() if n and not n.startswith(("SUREFOOT_", "PG"))
    }
