"""Usage and cost, added up in the form in which the ledger stores them."""

from collections import defaultdict
from typing import NamedTuple

from surefoot.protocol.usage import Amounts, UsageKind


class UsageKey(NamedTuple):
    """The key under which usage is added up.

    After a batch is removed, its totals are kept under batch 0 with an empty step name.
    """

    batch: int
    step: str
    project: str
    owner: str
    pool: str
    kind: UsageKind
    day: int


class UsageTotals(defaultdict[UsageKey, Amounts]):
    """Usage and cost, added up for each `UsageKey`."""

    def __init__(self) -> None:
        super().__init__(Amounts)
