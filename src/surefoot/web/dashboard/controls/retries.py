"""Handle Retry. If a plain retry may not do what the user expects, a page asks first."""

from urllib.parse import urlencode

import msgspec
from starlette.datastructures import FormData
from starlette.responses import RedirectResponse, Response

from surefoot.errors import BadInput
from surefoot.protocol.overviews import Overview
from surefoot.protocol.retries import RetryPreview
from surefoot.protocol.selection import ActionPreview, BatchPreview
from surefoot.protocol.views import Receipt, Status, Steer, Steered
from surefoot.server.http.internal_client import Refused
from surefoot.spec.text import counted, quoted
from surefoot.web.dashboard.request_context import RequestContext, new_idempotency_key

_SECONDS_TO_STOP = 40


class _Query(msgspec.Struct):
    cause: str = ""
    """The id of a group of failures. Only the jobs of that group are then retried."""


async def _with_cause(context: RequestContext, cause: str) -> list[BatchPreview]:
    query = {"addresses": context.path_param("address"), "cause": cause}
    return (await context.api.get("selection/retry", ActionPreview, **query)).batches


async def _preview(context: RequestContext, cause: str) -> RetryPreview:
    preview = await context.api.get(f"retry-preview/{context.path_param('address')}", RetryPreview)
    if cause:
        preview.jobs = sum(batch.jobs for batch in await _with_cause(context, cause))
        preview.blocked = 0  # A failed job has run, so the jobs that it needs have succeeded.
    return preview


async def _question(context: RequestContext, cause: str, refusal: Refused | None) -> Response:
    overview = await context.api.get(f"overview/{context.path_param('address')}", Overview)
    status = overview.summary.status
    return context.page(
        "retry",
        0,
        refusal.status if refusal else 200,
        status=status,
        batch=await context.api.get(f"status/{status.id}", Status),
        may_steer=overview.may_steer,
        preview=await _preview(context, cause),
        cause=cause,
        key=new_idempotency_key(),
        problem=refusal and str(refusal),
    )


async def question(context: RequestContext) -> Response:
    return await _question(context, context.query(_Query).cause, None)


async def pressed(context: RequestContext, form: FormData) -> Response:
    """Handle a form whose action is `retry`. The page of the question adds a `choice`."""
    address, choice = context.path_param("address"), str(form.get("choice", ""))
    cause = str(form.get("cause", ""))
    if choice == "run-again":
        try:
            return await _run_again(context, form)
        except Refused as refusal:
            return await _question(context, cause, refusal)
    if choice not in ("", "retry", "retry-upstream"):
        raise BadInput(f"{quoted(choice)} is not a way to retry.")
    preview = await _preview(context, cause)
    inputs = preview.inputs
    may_run_old_inputs = preview.jobs and (inputs.changed.count or inputs.unchecked.count)
    if not choice and (preview.blocked or may_run_old_inputs):
        query = f"?{urlencode({'cause': cause})}" if cause else ""
        return RedirectResponse(f"/ui/retry/{address}{query}", 303)
    done = await _retry(context, choice or "retry", cause)
    if done is None:
        return context.redirect(f"/ui/b/{address}", "There was nothing to retry.")
    if not done.changed:
        return context.redirect(f"/ui/b/{address}", "Nothing was retried.", done.warnings)
    warnings = list(done.warnings)
    if (read := inputs.changed_and_read).count:
        warnings.append(
            f"The jobs will read the new version of {counted(read.count, 'changed input')}, such "
            f"as {quoted(read.first[0], 200)}, because a step with no outputs runs in the project "
            "directory."
        )
    outcome = f"Requeued {counted(done.changed, 'job')}."
    return context.redirect(f"/ui/b/{address}", outcome, warnings)


async def _retry(context: RequestContext, route: str, cause: str) -> Steered | None:
    if not cause:
        return await context.api.post(f"{route}/{context.path_param('address')}", Steered, Steer())
    batches = await _with_cause(context, cause)
    if not batches:
        return None
    return await context.api.post(f"selection/retry/{batches[0].id}", Steered, batches[0])


async def _run_again(context: RequestContext, form: FormData) -> Response:
    api, batch = context.api, context.path_param("address").partition("/")[0]
    # The batch must not be cancelled for a run that is sure to be refused.
    if "cancel" in form and (await _preview(context, "")).may_run_again:
        await api.post(f"cancel/{batch}", Steered, Steer())
        if (await api.get(f"status/{batch}", Status, wait=_SECONDS_TO_STOP)).is_live:
            raise Refused(503, f"batch {batch} is still stopping. Try again in a moment.")
    receipt = await api.post(f"run-again/{batch}", Receipt, key=str(form.get("key", "")))
    new = receipt.status.id
    outcome = f"Batch {new} was submitted in place of batch {batch}, with the current files."
    if receipt.existed:
        outcome = f"Batch {new} already does this work, so nothing new was submitted."
    return context.redirect(f"/ui/b/{new}", outcome, receipt.warnings)
