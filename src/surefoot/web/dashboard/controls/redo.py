"""The page that says what a redo will run again, and then asks for exactly that."""

import re
from urllib.parse import urlencode

from starlette.responses import Response

from surefoot.protocol import codec
from surefoot.protocol.redo import RedoPreview
from surefoot.protocol.selection import BatchPreview
from surefoot.protocol.views import Status, Steered
from surefoot.server.http.bodies import decode
from surefoot.server.http.internal_client import Refused
from surefoot.spec.text import counted
from surefoot.web.dashboard.request_context import RequestContext, form_of, new_idempotency_key
from surefoot.web.dashboard.sign_in import safe_redirect_path

_LARGEST_FORM_BYTES = 1 << 20
_DASH_BETWEEN_NUMBERS = re.compile(r"(?<=[0-9]) *(?:[\u2010-\u2015]|- ) *(?=[0-9])")


def typed_numbers(text: str) -> str:
    """Turn numbers as people write them in notes, such as `10 - 20; 35 40`, into a range."""
    text = _DASH_BETWEEN_NUMBERS.sub("-", " ".join(text.split()))
    return ",".join(filter(None, re.split("[,; ]", text)))


def _selected(context: RequestContext) -> str:
    """Join the numbers that were typed on a contact sheet to the numbers that were ticked."""
    asked = context.request.query_params
    return typed_numbers(",".join([asked.get("selected", ""), *asked.getlist("ticked")]))


def _origin(context: RequestContext, address: str, selected: str = "") -> str:
    """Return the page that the user came from: a list of jobs, a contact sheet or an overview."""
    asked = context.request.query_params
    if "back" in asked:
        return safe_redirect_path(asked["back"], f"/ui/b/{address}")
    if asked.get("from") not in ("frames", "frame"):
        return f"/ui/b/{address}"
    place = {name: asked[name] for name in ("at", "image", "backwards") if asked.get(name)}
    if selected:
        place["selected"] = selected
    return f"/ui/{asked['from']}/{address}" + (f"?{urlencode(place)}" if place else "")


async def preview(context: RequestContext) -> Response:
    status = await context.api.get(f"status/{context.path_param('address')}", Status)
    selected, found, problem = _selected(context), None, None
    asked = context.request.query_params
    addresses = ",".join(asked.getlist("address"))
    is_selection = "selected" in asked or "back" in asked or bool(selected or addresses)
    if is_selection and not (selected or addresses):
        # An empty selection must not be taken for the whole step.
        problem = "nothing is selected."
    else:
        try:
            path = f"redo-preview/{status.address}"
            found = await context.api.get(
                path, RedoPreview, numbers=selected, jobs=addresses, check_inputs=True
            )
        except Refused as refusal:
            if not refusal.is_bad_request:
                raise
            problem = str(refusal)
    return context.page(
        "redo",
        0,
        status=status,
        preview=found,
        problem=problem,
        is_selection=is_selection,
        selected=selected,
        listed=codec.encode(found.batch).decode() if found else "",
        way_back=_origin(context, status.address, selected),
        key=new_idempotency_key(),
    )


async def confirm(context: RequestContext) -> Response:
    """Redo the jobs that the page listed, and no job that has succeeded since."""
    status = await context.api.get(f"status/{context.path_param('address')}", Status)
    form = await form_of(context.request, _LARGEST_FORM_BYTES)
    shown = _selected(context)
    selected = typed_numbers(str(form.get("selected", shown)))
    if selected != shown or "change" in form:
        url = context.request.url.remove_query_params("ticked")
        url = url.include_query_params(selected=selected)
        notice = "Nothing was redone yet. Check what the new selection will run again."
        return context.redirect(f"/ui/redo/{status.address}?{url.query}", notice)
    listed = decode(str(form.get("jobs", "")).encode(), BatchPreview, "the list of jobs")
    done = await context.api.post(
        f"selection/redo/{status.id}", Steered, listed, key=str(form.get("key", ""))
    )
    notice = "There was nothing left to redo."
    if done.changed:
        notice = f"Queued {counted(done.changed, 'job')} to run again."
    return context.redirect(_origin(context, status.address), notice)
