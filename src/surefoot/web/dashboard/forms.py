"""Run a registered workflow from a form that is generated from its `params`."""

import secrets
from collections.abc import Mapping

from starlette.datastructures import UploadFile
from starlette.responses import Response

from surefoot.protocol.views import Receipt
from surefoot.protocol.workflows import Attachment, Filled, WorkflowView
from surefoot.server.http.internal_client import Refused
from surefoot.spec.limits import MAX_FORM_BYTES
from surefoot.spec.text import counted
from surefoot.web.dashboard.request_context import SLOW_REFRESH_SECONDS, RequestContext, form_of


async def workflows(context: RequestContext) -> Response:
    found = await context.api.get("workflows", list[WorkflowView])
    return context.page("workflows", SLOW_REFRESH_SECONDS, workflows=found)


def _form(
    context: RequestContext,
    view: WorkflowView,
    given: Mapping[str, str],
    refusal: Refused | None = None,
    uploads: Mapping[str, Attachment] = {},
) -> Response:
    return context.page(
        "workflow",
        0,
        refusal.status if refusal else 200,
        workflow=view,
        given=given,
        uploads=uploads,
        most_bytes=MAX_FORM_BYTES,
        problem=refusal and str(refusal),
        # An idempotency key, so that sending the form twice submits only one batch.
        key=secrets.token_hex(16),
    )


async def blank(context: RequestContext) -> Response:
    view = await context.api.get(f"workflows/{context.path_param('name')}", WorkflowView)
    return _form(context, view, context.request.query_params)


async def submit(context: RequestContext) -> Response:
    view = await context.api.get(path := f"workflows/{context.path_param('name')}", WorkflowView)
    form, filled = await form_of(context.request, MAX_FORM_BYTES), Filled()
    for param in view.params:
        text, upload = form.get(f"p.{param.name}"), form.get(f"file.{param.name}")
        if isinstance(upload, UploadFile) and upload.filename:
            filled.files[param.name] = Attachment(upload.filename, await upload.read())
        elif isinstance(text, str) and (text or param.default is not None):
            filled.params[param.name] = text.replace("\r\n", "\n")
    await form.close()
    try:
        receipt = await context.api.post(f"{path}/run", Receipt, filled, str(form.get("key", "")))
    except Refused as refusal:
        return _form(context, view, filled.params, refusal, filled.files)
    outcome = (
        "already does the same work, so nothing new was submitted"
        if receipt.existed
        else "was submitted"
    )
    notice = [f"Batch {receipt.status.id} {outcome}."]
    if receipt.warnings:
        # A long notice is truncated, so the number of warnings comes first.
        notice += [f"The batch has {counted(len(receipt.warnings), 'warning')}:", *receipt.warnings]
    return context.redirect(f"/ui/b/{receipt.status.id}", "\n".join(notice))
