"""What an agent's nodes are: the same for each life of a keeper."""

import os
import shutil
import time
from dataclasses import dataclass, field

import surefoot
from surefoot.node.agent.capacity import Capacity
from surefoot.node.bootstrap.health import HealthMonitor
from surefoot.protocol.capabilities import ALL_CAPABILITIES
from surefoot.protocol.link import Traits
from surefoot.spec.images import RUNTIMES
from surefoot.spec.text import from_bytes

_STARTED_AT = time.monotonic()


@dataclass
class AgentConfig:
    root: str
    pool: str
    capacity: Capacity
    use_cgroups: bool
    environment: dict[str, str]
    """What jobs start from, if they were submitted over the network."""
    is_local: bool = False
    name: str | None = None
    labels: dict[str, str] = field(default_factory=dict)
    shared: tuple[str, ...] = ()
    node: str | None = None
    """Set if a pool has launched it. It then has this one node, whose keeper ends with it."""
    logins: dict[str, str] = field(default_factory=dict)
    """The variables that give container runtimes the pool's registry logins."""
    health: HealthMonitor | None = None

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
            surefoot.__version__,
            ALL_CAPABILITIES,
            has_old_keeper,
        )


def age_seconds() -> float:
    return time.monotonic() - _STARTED_AT


def own_environment() -> dict[str, str]:
    """This process's variables, but for those that are about Surefoot or its database."""
    variables = {from_bytes(name): from_bytes(value) for name, value in os.environb.items()}
    return {
        n: value for n, value in variables.items() if n and not n.startswith(("SUREFOOT_", "PG"))
    }
