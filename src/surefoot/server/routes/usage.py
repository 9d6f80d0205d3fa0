"""The routes about usage, cost and prices."""

import time
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from typing import Any

from msgspec.structs import asdict
from starlette.requests import Request
from starlette.responses import Response

from surefoot.core.costs import budgets, metering
from surefoot.core.costs.rightsizing import advise
from surefoot.core.model.state import State
from surefoot.core.model.usage import UsageKey, UsageTotals
from surefoot.errors import BadInput
from surefoot.ledger.addresses import Scope
from surefoot.ledger.reader import LedgerReader
from surefoot.protocol.usage import (
    GROUPINGS,
    Advice,
    Amounts,
    NewPrice,
    Price,
    Usage,
    UsageKind,
    UsageQuery,
    UsageRow,
)
from surefoot.server.auth.admin_log import administer
from surefoot.server.auth.permissions import permissions_of, scope_of
from surefoot.server.commit_queue import CommitQueue
from surefoot.server.http.bodies import as_json, body_of, query_of
from surefoot.server.http.endpoint import ADMINS, Endpoint
from surefoot.server.read_view import ReadView
from surefoot.server.transaction import Transaction
from surefoot.spec.money import DAY_SECONDS, format_day, format_money, parse_day
from surefoot.spec.settings import parse_name
from surefoot.spec.text import quoted

_LAST_DAY = 1 << 31


class UsageApi:
    """The routes that report usage and cost, and list and set prices."""

    def __init__(self, view: ReadView, commits: CommitQueue) -> None:
        self._view = view
        self._commits = commits

    def endpoints(self) -> list[Endpoint]:
        return [
            Endpoint("GET /v1/usage", self._usage, "Add up usage and cost.", Usage, UsageQuery),
            Endpoint(
                "GET /v1/prices", self._prices, "List every version of each price.", list[Price]
            ),
            Endpoint(
                "POST /v1/prices/{pool}",
                self._set_price,
                "Set the price of a pool that has no pool file.",
                Price,
                body=NewPrice,
                roles=ADMINS,
            ),
        ]

    async def _usage(self, request: Request) -> Response:
        query, ledger = query_of(request, UsageQuery), self._view.ledger
        permissions, by = permissions_of(request, ledger), query.by.split(",")
        if unknown := [each for each in by if each not in GROUPINGS]:
            raise BadInput(
                f"usage can be grouped by {', '.join(GROUPINGS)}, but not by {quoted(unknown[0])}."
            )
        today = int(time.time() // DAY_SECONDS)
        first = 0 if query.since is None else parse_day(query.since, today)
        last = _LAST_DAY if query.until is None else parse_day(query.until, today)
        if first > last:
            raise BadInput(f"since ({format_day(first)}) is after until ({format_day(last)}).")
        scope = scope_of(request, ledger, query.address) if query.address else None
        if scope and scope.is_job:
            raise BadInput(
                f"usage is recorded for whole steps, not for single jobs. "
                f"Next: surefoot jobs {scope.address}"
            )
        steps = {part.step.name for part in scope.parts} if scope else ()

        def is_wanted(at: UsageKey) -> bool:
            return (
                first <= at.day <= last
                and permissions.sees(at.project)
                and query.project in (None, at.project)
                and query.user in (None, at.owner)
                and (not scope or (at.batch == scope.batch.id and at.step in steps))
            )

        def prepare(state: State) -> Callable[[LedgerReader], Usage]:
            running, now = budgets.running_totals(state), state.wall
            return partial(_report, running, now, range(first, last + 1), scope, is_wanted, by)

        return as_json(await self._view.on_snapshot_with_state(prepare))

    async def _prices(self, _request: Request) -> Response:
        return as_json([p for _, each in sorted(self._view.state.prices.items()) for p in each])

    async def _set_price(self, request: Request) -> Response:
        pool, new = parse_name(request.path_params["pool"]), await body_of(request, NewPrice)

        def decide(tx: Transaction) -> Price:
            state = tx.state
            if pool in state.pools and not state.pools[pool].is_gone:
                raise BadInput(f"pool {pool} has a pool file. Set its price there, and apply it.")
            return budgets.set_price(state, pool, new.node_hour_millionths)

        said = f"{pool} to {format_money(new.node_hour_millionths)}"
        return as_json(
            await administer(self._commits, request, "price set", decide, lambda _: said)
        )


def _report(
    running: UsageTotals,
    now: float,
    days: range,
    scope: Scope | None,
    is_wanted: Callable[[UsageKey], bool],
    by: list[str],
    ledger: LedgerReader,
) -> Usage:
    if scope:
        totals = ledger.usage.of_batch(scope.batch.id)
    else:
        totals, prices = ledger.usage.of_days(days), ledger.usage.prices()
        for node in ledger.nodes.live_since(float(days[0] * DAY_SECONDS)):
            metering.add_node(totals, node, prices.get(node.pool, ()), now)
    totals.update(running)
    metering.leave_only_idle(totals)
    grouped: defaultdict[tuple[Any, ...], Amounts] = defaultdict(Amounts)
    fields, kinds = ["owner" if each == "user" else each for each in by], list(UsageKind)
    for at, amounts in totals.items():
        if is_wanted(at):
            grouped[*(getattr(at, each) for each in fields), kinds.index(at.kind)].add(amounts)
    rows = []
    for *values, kind in sorted(
        grouped, key=lambda key: [(not k, k) for k in key[:-1]] + [key[-1]]
    ):
        named: dict[str, Any] = {
            name: value or None for name, value in zip(by, values, strict=True)
        }
        named |= {"day": format_day(named["day"] or 0)} if "day" in by else {}
        rows.append(UsageRow(**asdict(grouped[*values, kind]), **named, kind=kinds[kind]))
    return Usage(rows, advice_on(scope, totals) if scope else [])


def advice_on(scope: Scope, totals: UsageTotals) -> list[Advice]:
    used: defaultdict[str, Amounts] = defaultdict(Amounts)
    for at, amounts in totals.items():
        if at.kind is UsageKind.SUCCEEDED:
            used[at.step].add(amounts)
    return [
        advice
        for step in (part.step for part in scope.parts)
        for advice in advise(
            f"{step.batch}/{step.name}",
            step.settings(),
            used[step.name],
        )
    ]
