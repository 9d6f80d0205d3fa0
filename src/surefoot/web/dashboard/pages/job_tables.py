"""What the list of jobs and the table of returns share: filters, columns and a page of rows."""

from typing import NamedTuple

import msgspec

from surefoot.core.jobs.useful_actions import action_within_batch
from surefoot.errors import BadInput
from surefoot.protocol import codec
from surefoot.protocol.job_tables import JOBS_PER_TABLE_PAGE, VALUES, JobTable
from surefoot.protocol.states import Action
from surefoot.protocol.views import JobView, Status
from surefoot.server.http.internal_client import Refused
from surefoot.spec.limits import MAX_TABLE_DEPTH
from surefoot.spec.returns import number_in
from surefoot.web.dashboard.list_pages import ListPage, page_at, position_in
from surefoot.web.dashboard.request_context import RequestContext, refresh_seconds
from surefoot.web.value_filter import parse_filter

_MOST_JOBS_SORTED_AT_EACH_REFRESH = 50_000


class JobFilters(msgspec.Struct):
    """The part of a page's URL that chooses jobs and their order."""

    state: str = ""
    reason: str = ""
    cause: str = ""
    where: str = ""
    sort: str = ""
    cursor: str = ""
    """The number of jobs on the pages before this one."""

    @property
    def is_filtered(self) -> bool:
        return bool(self.state or self.reason or self.cause or self.where.strip())

    @property
    def start(self) -> int:
        return position_in(self.cursor) or 0

    def for_api(self) -> dict[str, object]:
        where = codec.encode(parse_filter(self.where)).decode()
        return {"state": self.state, "reason": self.reason, "cause": self.cause, "where": where}


class Column(NamedTuple):
    """A column that holds one of the items' values, or one of the returns."""

    prefix: str
    name: str

    @property
    def key(self) -> str:
        return self.prefix + self.name

    def of(self, job: JobView) -> str | None:
        return (job.values if self.prefix == VALUES else job.returns).get(self.name)

    def holds_numbers(self, jobs: list[JobView]) -> bool:
        return any(number_in(self.of(job) or "") is not None for job in jobs)


class Listing(NamedTuple):
    """One page of jobs, or the reason why there is none."""

    table: JobTable
    start: int = 0
    problem: str | None = None

    def page(self, context: RequestContext) -> ListPage[JobView]:
        jobs, total = self.table.jobs, self.table.total
        page = page_at(context, jobs, self.start, total, "cursor", JOBS_PER_TABLE_PAGE)
        return page._replace(next=None) if self.is_at_depth_limit else page

    @property
    def actions(self) -> list[Action]:
        """The actions with which the user can change some job on this page."""
        useful = {
            action_within_batch(job.state, job.reason)
            for job in self.table.jobs
            if self.can_select(job)
        }
        return [each for each in (Action.RETRY, Action.REDO, Action.CANCEL) if each in useful]

    def can_select(self, job: JobView) -> bool:
        return self.table.may_steer and action_within_batch(job.state, job.reason) is not None

    @property
    def is_at_depth_limit(self) -> bool:
        return MAX_TABLE_DEPTH <= self.start + len(self.table.jobs) < self.table.total


def failed_listing(error: Refused | BadInput) -> Listing:
    """Turn a mistake in a filter or an order into a message beside the form that can mend it."""
    if isinstance(error, Refused) and not error.is_bad_request:
        raise error
    return Listing(JobTable(jobs=[], total=0, value_names=[], return_names=[]), 0, str(error))


def table_refresh_seconds(status: Status, jobs_sorted: int) -> int:
    if jobs_sorted > _MOST_JOBS_SORTED_AT_EACH_REFRESH:
        return 0
    return refresh_seconds(status.is_live)
