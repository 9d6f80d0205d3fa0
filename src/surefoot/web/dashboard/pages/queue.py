"""The Queue page, which lists the jobs that match some filters, in all batches."""

import time

from msgspec.structs import asdict
from starlette.responses import Response

from surefoot.core.jobs.useful_actions import (
    STATES_CHANGED,
    actions_across_batches,
    actions_for_any,
)
from surefoot.errors import BadInput
from surefoot.protocol.selection import SelectionPage, SelectionQuery
from surefoot.protocol.states import UNFINISHED, Action
from surefoot.server.http.internal_client import Refused
from surefoot.web.dashboard.pages.queue_filters import QueueFilters
from surefoot.web.dashboard.request_context import RequestContext, refresh_seconds


async def jobs(context: RequestContext) -> Response:
    filters, cursor = context.query(QueueFilters), context.request.query_params.get("cursor", "")
    query, page, problem = SelectionQuery(), SelectionPage([], None), None
    try:
        query = filters.to_list(time.time())
        page = await context.api.get(
            "selection/page", SelectionPage, cursor=cursor, **asdict(query)
        )
    except BadInput as error:
        problem = str(error)
    except Refused as refusal:
        if not refusal.is_bad_request:
            raise
        problem = str(refusal)
    is_live = not problem and any(state in UNFINISHED for state in filters.states())
    actions_by_job = {
        job.id: actions_across_batches(job.state) for job in page.jobs if job.may_steer
    }
    return context.page(
        "queue",
        refresh_seconds(is_live),
        filters=filters,
        given={name: text for name, text in asdict(filters).items() if text},
        query=query,
        cursor=cursor,
        page=page,
        problem=problem,
        wider_name=_wider_name(filters.name),
        selectable={job for job, actions in actions_by_job.items() if actions},
        actions_for_selected=actions_for_any(actions_by_job.values()),
        actions_for_all=_actions_for_all(
            filters, page, has_other_pages=bool(cursor or page.cursor)
        ),
    )


def _actions_for_all(
    filters: QueueFilters, page: SelectionPage, has_other_pages: bool
) -> list[Action]:
    if has_other_pages and any(job.may_steer for job in page.jobs):
        return [action for action in STATES_CHANGED if filters.allow(action)]
    return [
        action
        for action in STATES_CHANGED
        if any(filters.can_change(action, job) for job in page.jobs)
    ]


def _wider_name(name: str) -> str | None:
    """Return a pattern that finds `name` as a part of a name, unless `name` is a pattern."""
    return f"*{name}*" if name and not set(name).intersection("*?[") else None
