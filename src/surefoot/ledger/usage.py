"""Save and load usage totals, and recount them from attempts."""

from collections import Counter
from collections.abc import Iterable

from msgspec.structs import asdict

from surefoot.core.costs import metering
from surefoot.core.costs.metering import Heading, MeteredRun, Totals
from surefoot.core.model.tenancy import Project
from surefoot.ledger.drivers.base import Database, Row
from surefoot.protocol.resources import Resources
from surefoot.protocol.usage import Amounts, Kind, Price
from surefoot.spec.money import day_of, first_day_of

_CLOCK_SLACK_DAYS = 1


def add_usage(database: Database, totals: Totals) -> None:
    database.write("add_usage", [at._asdict() | asdict(each) for at, each in totals.items()])


def totals_from(rows: Iterable[Row]) -> Totals:
    totals = Totals()
    for row in rows:
        heading = Heading(*(row[name] for name in Heading._fields))
        amounts = Amounts(*(row[name] for name in Amounts.__struct_fields__))
        # A row of zeros remains when a lost node returns and its attempts' usage is taken back.
        if amounts != Amounts():
            totals[heading._replace(kind=Kind(heading.kind))] = amounts
    return totals


def recount(database: Database, batch: Row) -> Totals:
    totals, whose = Totals(), (batch["project"], batch["owner"])
    for row in database.rows("ended_attempts", batch=batch["id"]):
        step, pool, reason, start, stop, millicpus, gpus, *measured = row
        run, kind = (
            MeteredRun(start, stop, Resources(millicpus, 0, gpus), *measured),
            metering.kind_of(reason),
        )
        for day, amounts in metering.days_of_run(run):
            if amounts != Amounts():
                totals[Heading(batch["id"], step, *whose, pool, kind, day)].add(amounts)
    return totals


def roll_up(database: Database, batch: int) -> None:
    """Move a batch's usage into the daily totals, which are kept after the batch is removed."""
    daily = Totals()
    for heading, amounts in totals_from(database.all("usage_of_batch", batch=batch)).items():
        daily[heading._replace(batch=0, step="")].add(amounts)
    database.all("delete_usage", batch=batch)
    add_usage(database, daily)


def load_prices(database: Database) -> dict[str, list[Price]]:
    prices: dict[str, list[Price]] = {}
    for row in database.all("prices"):
        prices.setdefault(row["pool"], []).append(Price(*row))
    return prices


def load_spending(database: Database, project: Project, wall: float) -> None:
    if project.budget:
        project.first_day = first_day_of(project.budget.period, day_of(wall))
        first = project.first_day - _CLOCK_SLACK_DAYS
        rows = database.all("spent_by_day", project=project.name, first=first)
        project.spent_on = Counter({row["day"]: row["cost"] for row in rows})
