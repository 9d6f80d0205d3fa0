"""What is said about projects, their members, and named limits."""

from typing import Annotated, Literal

import msgspec
from msgspec import Meta

from surefoot.protocol.link import Name
from surefoot.spec.money import MAX_BUDGET_MILLIONTHS, Period
from surefoot.spec.units import format_cpus

LimitKind = Literal["job", "node"]
MemberRole = Literal["member", "viewer"]
BudgetState = Literal["ok", "near", "spent"]
_Count = Annotated[int, Meta(ge=0, le=1_000_000_000)]


class Allotment(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """A project's terms in one pool."""

    guarantee_millicpus: _Count = 0
    ceiling_millicpus: _Count | None = None
    is_kept: bool = False
    """A pool that is kept for any project runs no others."""

    def __str__(self) -> str:
        words = (
            [f"guarantee {format_cpus(self.guarantee_millicpus)}"]
            if self.guarantee_millicpus > 0
            else []
        )
        if self.ceiling_millicpus is not None:
            words.append(f"ceiling {format_cpus(self.ceiling_millicpus)}")
        return ", ".join(words + (["kept"] if self.is_kept else []))


class Budget(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    millionths: Annotated[int, Meta(ge=0, le=MAX_BUDGET_MILLIONTHS)]
    period: Period = "month"
    warn_percent: Annotated[int, Meta(ge=0, le=100)] = 80


class ProjectChange(msgspec.Struct, forbid_unknown_fields=True):
    """What is left out stays as it is. A null takes a pool's terms, a member or a budget away."""

    weight: Annotated[int, Meta(ge=1, le=1_000_000)] | None = None
    pools: dict[Name, Allotment | None] = {}
    members: dict[Name, MemberRole | None] = {}
    budget: Budget | msgspec.UnsetType | None = msgspec.UNSET


class ProjectView(msgspec.Struct, kw_only=True):
    name: str
    weight: int
    pools: dict[str, Allotment]
    members: dict[str, MemberRole]
    millicpus: dict[str, int]
    """What its jobs hold now, by pool."""
    budget: Budget | None
    budget_state: BudgetState
    spent_millionths: int | None
    """In its budget's period."""


class LimitChange(msgspec.Struct, forbid_unknown_fields=True):
    count: _Count
    per: LimitKind | None = None


class LimitView(msgspec.Struct):
    name: str
    count: int
    per: LimitKind
    used: int


class AdminEvent(msgspec.Struct):
    at: float
    user: str
    event: str
    message: str


class ProjectQuery(msgspec.Struct):
    project: str | None = None


class NewSecret(msgspec.Struct, forbid_unknown_fields=True):
    value: bytes


class SecretView(msgspec.Struct):
    project: str
    name: str
    set_by: str
    set_at: float
