"""The `usage` and `price` commands."""

import sys

import click

from surefoot.cli import display
from surefoot.cli.options import json_flag
from surefoot.client.api import Client
from surefoot.protocol import codec
from surefoot.protocol.usage import GROUPINGS, Amounts, NewPrice, Price, Usage, UsageKind, UsageRow
from surefoot.spec.csv_escape import Unescaped, write_csv
from surefoot.spec.money import format_money, parse_money
from surefoot.spec.settings import parse_name
from surefoot.spec.text import printable

_HOUR = 3_600_000


@click.command()
@click.argument("address", required=False)
@click.option(
    "--by", multiple=True, metavar="A,B", help=f"Group the usage by any of {', '.join(GROUPINGS)}."
)
@click.option(
    "--since",
    metavar="DATE",
    help="Start from this day in UTC, such as 2026-03-01, yesterday or 7d.",
)
@click.option("--until", metavar="DATE", help="Count usage up to and including this day.")
@click.option("--project", help="Show only this project's usage.")
@click.option("--user", help="Show only this user's usage.")
@click.option("--csv", "as_csv", is_flag=True, help="Print CSV, and nothing else.")
@json_flag
def usage(
    address: str | None, by: tuple[str, ...], as_csv: bool, as_json: bool, **only: str | None
) -> None:
    """Show resource usage and cost.

    With an ADDRESS, this also gives advice on the resources that its steps request.
    """
    if as_csv and as_json:
        raise click.UsageError("--csv cannot be used with --json.")
    keys = [*dict.fromkeys(",".join(by or ["step" if address else "project"]).split(","))]
    found = Client().connection.get(
        "/v1/usage", Usage, None, by=",".join(keys), address=address, **only
    )
    if as_json:
        display.print_json(found)
    elif as_csv:
        names = [*keys, "kind", *Amounts.__struct_fields__]
        write_csv(sys.stdout, [names, *([_value(row, n) for n in names] for row in found.rows)])
    elif not found.rows:
        print("No usage was found.")
    else:
        _print_table(keys, found.rows)
        for advice in found.advice:
            print(f"{advice.step}: {advice.message}")


def _value(row: UsageRow, name: str) -> object:
    return Unescaped(row.day) if name == "day" else getattr(row, name)


def _print_table(keys: list[str], rows: list[UsageRow]) -> None:
    total, places = Amounts(), _decimal_places([row.cost_millionths for row in rows])
    lines = []
    for row in rows:
        total.add(row)
        is_of_nodes = row.kind in (UsageKind.IDLE, UsageKind.NEVER_STARTED)
        named = (getattr(row, key) or ("-" if is_of_nodes else "(removed)") for key in keys)
        count = "" if row.kind is UsageKind.IDLE else f"{row.count:,}"
        lines.append([*(printable(str(n)) for n in named), row.kind, count, *_figures(row, places)])
    lines.append(["total", *[""] * len(keys), "", *_figures(total, places)])
    headers = ("KIND", "COUNT", "CPU HOURS", "USED", "GPU HOURS", "COST")
    display.print_table([*map(str.upper, keys), *headers], lines, numbers=len(headers) - 1)


def _decimal_places(costs: list[int]) -> int:
    return 2 if max(costs) >= 10**6 or not any(costs) else 6


def _figures(amounts: Amounts, places: int) -> list[str]:
    times = amounts.cpu_milliseconds, amounts.used_cpu_milliseconds, amounts.gpu_milliseconds
    cost = f"{amounts.cost_millionths / 10**6:,.{places}f}"
    return [*(f"{each / _HOUR:,.3f}" for each in times), cost]


@click.group()
def price() -> None:
    """Set or list the hourly price of a pool's nodes."""


def _print_prices(prices: list[Price], as_json: bool) -> None:
    rows = (
        (p.pool, str(p.version), display.clock_time(p.since), format_money(p.node_hour_millionths))
        for p in prices
    )
    display.print_listing(prices, as_json, ("POOL", "VERSION", "SINCE", "NODE HOUR"), rows)


@price.command("set")
@click.argument("pool")
@click.argument("node_hour")
@json_flag
def _set(pool: str, node_hour: str, as_json: bool) -> None:
    """Set the price of one node for one hour.

    POOL is `local`, or a pool of agents that you start yourself. The price applies from now on.
    """
    path, body = f"/v1/prices/{parse_name(pool)}", codec.encode(NewPrice(parse_money(node_hour)))
    _print_prices([Client().connection.post(path, Price, [body])], as_json)


@price.command("list")
@json_flag
def _list(as_json: bool) -> None:
    """List every price that each pool has had."""
    _print_prices(Client().connection.get("/v1/prices", list[Price], None), as_json)
