"""The page for a sweep: a table of what its jobs returned, a plot, and the table as CSV."""

from starlette.responses import Response

from surefoot.errors import BadInput
from surefoot.protocol.job_tables import RETURNS, VALUES, Examples, JobTable, PlotData
from surefoot.protocol.views import Status
from surefoot.server.http.internal_client import InternalClient, Refused, Relayed
from surefoot.spec.limits import MAX_TABLE_DEPTH
from surefoot.web.dashboard.list_pages import page_of
from surefoot.web.dashboard.pages.downloads import download_name, saved_as
from surefoot.web.dashboard.pages.frames import has_images
from surefoot.web.dashboard.pages.job_tables import (
    Column,
    JobFilters,
    Listing,
    failed_listing,
    table_refresh_seconds,
)
from surefoot.web.dashboard.request_context import RequestContext
from surefoot.web.plots import defaults, scatter
from surefoot.web.plots.axes import Scale

_COLUMNS_PER_PAGE = 40
_NO_COLOUR = "none"
_FIGURES = ("seconds", "cpu_seconds", "peak_memory_bytes")


class _ReturnsQuery(JobFilters):
    x: str = ""
    y: str = ""
    colour: str = ""
    x_scale: Scale = ""
    y_scale: Scale = ""

    def for_api(self) -> dict[str, object]:
        return super().for_api() | {"returning_steps": True}

    def choice(self, examples: Examples) -> scatter.Choice:
        x = self.x or defaults.first_x(examples)
        colour = self.colour or defaults.first_colour(examples, x)
        return scatter.Choice(
            x,
            self.y or defaults.first_y(examples),
            "" if colour == _NO_COLOUR else colour,
            self.x_scale,
            self.y_scale,
        )


async def _table(
    api: InternalClient, address: str, query: _ReturnsQuery
) -> tuple[Listing | None, scatter.Choice | None, str]:
    """Return the rows, what to plot and the order. There are no rows if no job has returns."""
    try:
        filters = query.for_api()
        examples = await api.get(f"columns/{address}", Examples, **filters)
        if not examples.returns:
            return None, None, query.sort
        choice = query.choice(examples)
        sort = query.sort or defaults.best_first(choice.y)
        table = await api.get(f"table/{address}", JobTable, sort=sort, start=query.start, **filters)
    except (Refused, BadInput) as error:
        return failed_listing(error), None, query.sort
    return Listing(table, query.start), choice, sort


async def _plot(
    api: InternalClient, address: str, query: _ReturnsQuery, choice: scatter.Choice
) -> tuple[scatter.Plot | None, str | None]:
    """Return the plot, or else the reason why it cannot be drawn."""
    columns = {"x": choice.x, "y": choice.y, "colour": choice.colour}
    try:
        data = await api.get(f"plot/{address}", PlotData, **columns, **query.for_api())
    except Refused as refusal:
        if not refusal.is_bad_request:
            raise
        return None, str(refusal)
    return scatter.scatter(data, choice), None


async def returns(context: RequestContext) -> Response:
    api, query = context.api, context.query(_ReturnsQuery)
    status = await api.get(f"status/{context.path_param('address')}", Status)
    listing, choice, sort = await _table(api, status.address, query)
    jobs = listing.table.jobs if listing else []
    plot = plot_problem = None
    if choice and jobs:
        plot, plot_problem = await _plot(api, status.address, query, choice)
    columns = _columns(listing.table) if listing else []
    column_page = page_of(context, columns, "first_column", _COLUMNS_PER_PAGE)
    shown = list(column_page.entries)
    shown += [each for each in columns if each.key == sort.removeprefix("-") and each not in shown]
    return context.page(
        "returns",
        table_refresh_seconds(status, listing.table.total if listing else 0),
        status=status,
        has_images=await has_images(context, status),
        filters=query,
        listing=listing,
        sort=sort,
        sort_name=scatter.column_name(sort.removeprefix("-")),
        choice=choice,
        plot=plot,
        plot_problem=plot_problem,
        axis_options=_axis_options(columns, choice) if choice else {},
        no_colour=_NO_COLOUR,
        columns=sorted(shown, key=columns.index),
        number_columns={each for each in shown if each.holds_numbers(jobs)},
        column_page=column_page,
        most_sorted_in_csv=MAX_TABLE_DEPTH,
    )


def _columns(table: JobTable) -> list[Column]:
    values = [Column(VALUES, name) for name in table.value_names]
    return values + [Column(RETURNS, name) for name in table.return_names]


def _group_of(column: str) -> str:
    if column.startswith(VALUES):
        return "Item"
    return "Returns" if column.startswith(RETURNS) else "Job"


def _axis_options(columns: list[Column], choice: scatter.Choice) -> dict[str, dict[str, str]]:
    """Map the title of each group of options to the group's columns and their names."""
    keys = [*(each.key for each in columns), "job", "state", *_FIGURES]
    groups: dict[str, dict[str, str]] = {"Item": {}, "Returns": {}, "Job": {}}
    # A link may name a return that no job has written yet.
    for key in filter(None, (*keys, choice.x, choice.y, choice.colour)):
        groups[_group_of(key)][key] = scatter.column_name(key)
    return groups


async def csv(context: RequestContext) -> Response:
    query, address = context.query(_ReturnsQuery), context.path_param("address")
    headers = saved_as(f"{download_name(address)}-returns.csv")
    asked = query.for_api() | {"sort": query.sort}
    return Relayed(context.api, f"table-csv/{address}", headers, asked)
