"""What the modules in this package share."""

from surefoot.ledger.drivers.base import Database
from surefoot.protocol import codec


class Tables:
    """The base of each class of queries."""

    def __init__(self, database: Database) -> None:
        self._database = database


def bounds(step: int, positions: range) -> dict[str, int]:
    """Return the parameters with which a query selects consecutive jobs of one step."""
    return {"step": step, "start": positions.start, "stop": positions.stop}


def encode_returns(returns: dict[str, str] | None) -> bytes | None:
    return codec.encode(returns) if returns else None


def decode_returns(stored: bytes | None) -> dict[str, str]:
    return codec.decode(stored, dict[str, str]) if stored else {}
