"""API types for sorted tables and plots of jobs. No reply here grows with the number of jobs.

A column is named as for `surefoot jobs --sort`: `returns.NAME`, `values.NAME`, `seconds` and so on.
"""

from typing import Annotated

import msgspec
from msgspec import Meta

from surefoot.protocol.queries import AddressQuery
from surefoot.protocol.states import JobState, Reason
from surefoot.protocol.views import JobView

JOBS_PER_TABLE_PAGE = 100
RETURNS, VALUES = "returns.", "values."
"""The prefixes of the columns that hold a return and an item's value."""


class RowsQuery(AddressQuery):
    """Chooses the jobs of a table or a plot."""

    state: JobState | None = None
    reason: Reason | None = None
    cause: str = ""
    """The `id` of one of the causes in the jobs' status."""
    returning_steps: bool = False
    """If true, leave out the steps in which no job has returned anything."""


class SortedQuery(RowsQuery):
    """Chooses the jobs of a table, and their order."""

    sort: str = ""
    """Columns, separated by commas. A leading `-` reverses a column."""


class JobTableQuery(SortedQuery):
    """The query for one page of a table."""

    start: Annotated[int, Meta(ge=0, le=1 << 53)] = 0
    """The number of jobs on the pages before this one."""


class JobTable(msgspec.Struct, kw_only=True):
    """One page of a table of jobs."""

    jobs: list[JobView]
    total: int
    """The number of jobs on all the pages."""
    value_names: list[str]
    return_names: list[str]
    """The returns of all the jobs if the table is sorted, and otherwise of this page's jobs."""
    has_more_return_names: bool = False
    """True if the jobs have more names than `return_names` may hold."""
    may_steer: bool = False


class Examples(msgspec.Struct):
    """A few of the values that each column has, from which to choose a first plot."""

    values: dict[str, list[str]]
    returns: dict[str, list[str]]


class PlotQuery(RowsQuery):
    """Names the columns of a plot."""

    x: str = "job"
    y: str = "seconds"
    colour: str = ""


class Point(msgspec.Struct, array_like=True, gc=False):
    """One job's values in the columns of a plot."""

    job: str
    state: JobState
    x: str
    y: str
    colour: str | None


class PlotData(msgspec.Struct, kw_only=True):
    """The points of a plot, and a count of the jobs that have none."""

    points: list[Point]
    """If there are fewer than `eligible`, a random sample plus the extremes of both axes."""
    eligible: int
    missing: int
    """The number of jobs that lack x or y, and were not omitted."""
    omitted: int = 0
    """The number of omitted jobs that lack x or y."""
    not_finite: int
    """The number of jobs whose x or y is NaN or an infinity."""
