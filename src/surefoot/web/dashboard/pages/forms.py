"""Run a registered workflow from a form that is generated from its `params`."""

import re
from collections.abc import Mapping, Sequence
from hashlib import sha256
from typing import NamedTuple
from urllib.parse import urlencode

from starlette.datastructures import FormData, UploadFile
from starlette.responses import Response

from surefoot.errors import BadInput, NotFound
from surefoot.protocol import codec
from surefoot.protocol.views import Receipt
from surefoot.protocol.workflows import (
    Attachment,
    Filled,
    FormCheck,
    FormField,
    FormMessage,
    FormRun,
    WorkflowView,
)
from surefoot.server.http.internal_client import Refused
from surefoot.spec.form_paths import upload_name
from surefoot.spec.limits import MAX_FORM_BYTES
from surefoot.spec.placeholders import is_number
from surefoot.spec.text import quoted
from surefoot.spec.word_lists import joined_with_commas, split_at_commas
from surefoot.web.dashboard.request_context import (
    SLOW_REFRESH_SECONDS,
    RequestContext,
    form_of,
    new_idempotency_key,
)

# No parameter can have this name, because a parameter's name has no dash.
_FROM_BATCH = "from-batch"


class _Field(NamedTuple):
    """A parameter with what its field shows."""

    param: FormField
    value: str
    problems: list[str]
    uploaded: str | None
    """The name of the upload that `value` stands for, if the server has saved one."""
    lost_upload: str | None
    """The name of a file that was chosen, but that the server did not save."""


async def workflows(context: RequestContext) -> Response:
    found = await context.api.get("workflows", list[WorkflowView])
    return context.page("workflows", SLOW_REFRESH_SECONDS, workflows=found)


async def _addressed(context: RequestContext) -> list[WorkflowView]:
    """List the workflows that the page's path can mean. A path need not name the project."""
    name, project = context.path_param("name"), context.request.path_params.get("project")
    listed = await context.api.get("workflows", list[WorkflowView])
    found = [each for each in listed if each.name == name and project in (None, each.project)]
    if not found:
        raise NotFound(
            f"your projects have no workflow {quoted(name)} at this address. It may have been "
            "deleted, or you may need an admin to add you to its project."
        )
    return found


async def _with_params(context: RequestContext, workflow: WorkflowView) -> WorkflowView:
    path = f"workflows/{workflow.name}"
    try:
        return await context.api.get(path, WorkflowView, project=workflow.project)
    except Refused as refusal:
        if refusal.status != 400:
            raise
        raise BadInput(
            f"the file of workflow {workflow.name} has a problem. Ask {workflow.registered_by}, "
            f"who registered the workflow, to correct it.\n{refusal}"
        ) from None


def _choice_of_project(context: RequestContext, found: list[WorkflowView], status: int) -> Response:
    query = urlencode(context.request.query_params.multi_items())
    return context.page("workflow_choice", 0, status, workflows=found, query=query)


def _form(
    context: RequestContext,
    workflow: WorkflowView,
    values: Mapping[str, str],
    *,
    status: int = 200,
    problems: Sequence[FormMessage] = (),
    warnings: Sequence[FormMessage] = (),
    consent: str = "",
    unsaved: Mapping[str, Attachment] = {},
) -> Response:
    fields = []
    for param in workflow.params:
        value = values.get(param.name, param.default or "")
        fields.append(
            _Field(
                param,
                value,
                problems=[each.text for each in problems if each.field == param.name],
                uploaded=upload_name(value) if param.type == "file" else None,
                lost_upload=unsaved[param.name].name if param.name in unsaved else None,
            )
        )
    names = {param.name for param in workflow.params}
    return context.page(
        "workflow",
        0,
        status,
        workflow=workflow,
        fields=fields,
        invalid=[field for field in fields if field.problems],
        other_problems=[each.text for each in problems if each.field not in names],
        warnings=warnings,
        consent=consent,
        most_bytes=MAX_FORM_BYTES,
        key=new_idempotency_key(),
    )


async def show(context: RequestContext) -> Response:
    found = await _addressed(context)
    if len(found) > 1:
        return _choice_of_project(context, found, 200)
    workflow, values = await _with_params(context, found[0]), dict(context.request.query_params)
    if batch := values.get(_FROM_BATCH):
        run = await form_run(context, batch) if is_number(batch) else None
        if run is None or (run.project, run.workflow) != (workflow.project, workflow.name):
            raise NotFound(f"batch {quoted(batch)} did not come from this form.")
        values = run.params | values
    return _form(context, workflow, values)


async def form_run(context: RequestContext, address: str) -> FormRun | None:
    """Return the form and the values that made a batch, if a form made the batch."""
    return await context.api.get(f"form-runs/{address}", FormRun | None)  # type: ignore[arg-type]


async def _filled(form: FormData, workflow: WorkflowView) -> Filled:
    """Read the fields. A new upload comes first, then a typed path, and then an earlier upload."""
    filled = Filled()
    for param in workflow.params:
        text = form.get(f"p.{param.name}") or form.get(f"uploaded.{param.name}")
        upload = form.get(f"file.{param.name}")
        if isinstance(upload, UploadFile) and upload.filename:
            filled.files[param.name] = Attachment(upload.filename, await upload.read())
        elif isinstance(text, str) and text.strip():
            filled.params[param.name] = typed_value(param, text)
        elif param.default is not None and f"p.{param.name}" in form:
            filled.params[param.name] = str(text or "")
    return filled


def typed_value(param: FormField, text: str) -> str:
    """Return the value that a field's text stands for. People type a space after a comma."""
    text = text.replace("\r\n", "\n")
    if param.type != "list" or text == param.default:
        return text
    return joined_with_commas(word.strip() for word in split_at_commas(text))


def _checksum(*parts: object) -> str:
    return sha256(codec.encode(parts)).hexdigest()


def _as_problem(refusal: Refused) -> FormMessage:
    """Turn a refusal into a form's message, without its advice for a terminal."""
    return FormMessage(re.split(r"\s+Next\b", str(refusal))[0])


async def submit(context: RequestContext) -> Response:
    found = await _addressed(context)
    if len(found) > 1:
        return _choice_of_project(context, found, 400)
    workflow = await _with_params(context, found[0])
    path, project = f"workflows/{workflow.name}", workflow.project
    form = await form_of(context.request, MAX_FORM_BYTES)
    filled = await _filled(form, workflow)
    await form.close()

    try:
        check = await context.api.post(f"{path}/dry-run", FormCheck, filled, project=project)
        filled = Filled(check.params)  # The server has saved the uploads.
        if check.problems:
            return _form(context, workflow, check.params, status=400, problems=check.problems)
        consent = _checksum(check.checksum, check.warnings)
        if check.warnings and form.get("consent") != consent:
            return _form(context, workflow, check.params, warnings=check.warnings, consent=consent)
        # One page can be sent many times. Each different set of values and files makes one batch.
        key = _checksum(str(form.get("key") or new_idempotency_key()), check.checksum)
        receipt = await context.api.post(f"{path}/run", Receipt, filled, key, project=project)
    except Refused as refusal:
        return _form(
            context,
            workflow,
            filled.params,
            status=refusal.status,
            problems=[_as_problem(refusal)],
            unsaved=filled.files,
        )
    return context.redirect(f"/ui/b/{receipt.status.id}", _outcome(receipt, context.user))


def _outcome(receipt: Receipt, user: str) -> str:
    batch = receipt.status
    if not receipt.existed:
        return f"Batch {batch.id} was submitted."
    whose = "" if batch.owner == user else f", which {batch.owner} submitted,"
    return f"Batch {batch.id}{whose} already does the same work, so nothing new was submitted."
