"""What owns the machines. These names are public, for engines in other packages."""

from surefoot.engines.protocol import Engine, EngineError, Launch, Pool, Unconfirmed
from surefoot.protocol.pools import Allocation

__all__ = ["Allocation", "Engine", "EngineError", "Launch", "Pool", "Unconfirmed"]
